//! Carries bytes both ways between two sockets, holding no buffer while they are idle.

use std::io;
use std::pin::pin;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::eager::Eager;
use super::http::Stream;
use super::lock;

/// A read that fills this much is the start of a bulk transfer.
const CHUNK: usize = 8 << 10;
/// After this much in bulk, a short delay is worth what batching saves.
#[cfg(target_os = "linux")]
const LONG_TRANSFER: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Relay {
    pub eager: Eager,
    #[cfg(target_os = "linux")]
    pipes: super::splice::Pipes,
    pub senders: Arc<Senders>,
}

#[derive(Default)]
pub(super) struct Senders {
    count: Mutex<usize>,
    all_sent: Condvar,
}

impl Senders {
    pub fn add(self: &Arc<Self>) -> Sending {
        *lock(&self.count) += 1;
        Sending(self.clone())
    }
}

/// Held while the jail's side of a connection may have bytes that are not passed on yet.
pub(super) struct Sending(Arc<Senders>);

impl Drop for Sending {
    fn drop(&mut self) {
        let mut sending = lock(&self.0.count);
        *sending -= 1;
        if *sending == 0 {
            self.0.all_sent.notify_all();
        }
    }
}

/// Which side of a direction failed.
pub(super) enum Broken {
    Source,
    Sink,
}

impl Relay {
    pub fn sending(&self) -> Sending {
        self.senders.add()
    }

    /// Blocks until everything that the jail wrote has been passed on, or until the time is up.
    pub fn wait_until_sent(&self, limit: Duration) {
        let Senders { count, all_sent } = &*self.senders;
        drop(all_sent.wait_timeout_while(lock(count), limit, |count| *count > 0));
    }

    /// Ends when both directions have. A half-close is passed on, and so is a reset.
    pub async fn carry(&self, mut inside: TcpStream, mut outside: TcpStream, sending: Sending) {
        let ((inside_read, inside_write), (outside_read, outside_write)) =
            (inside.split(), outside.split());
        let ended = {
            let mut out = pin!(async {
                let _sending = sending;
                self.one_way(inside_read, outside_write).await
            });
            let mut back = pin!(self.one_way(outside_read, inside_write));
            let (first, out_ended) = tokio::select! {
                result = &mut out => (result, true),
                result = &mut back => (result, false),
            };
            match first {
                Err(Broken::Source) => first,
                // A peer that stopped reading may still have sent an answer.
                _ => first.and(if out_ended { back.await } else { out.await }),
            }
        };
        // A clean close would make a cut-off stream look complete.
        if matches!(ended, Err(Broken::Source)) {
            reset(&inside);
            reset(&outside);
        }
    }

    async fn one_way(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> Result<(), Broken> {
        #[cfg(target_os = "linux")]
        let mut in_bulk = 0;
        loop {
            from.readable().await.or(Err(Broken::Source))?;
            let mut chunk = Vec::with_capacity(CHUNK);
            // Unlike `try_read`, a short read here tells tokio that the socket is drained.
            let read = pin!(from.read_buf(&mut chunk));
            match poll_once(read).await {
                None => continue,
                Some(Ok(0)) => return to.shutdown().await.or(Err(Broken::Sink)),
                Some(result) => result.or(Err(Broken::Source))?,
            };
            to.write_all(&chunk).await.or(Err(Broken::Sink))?;
            if chunk.len() < CHUNK {
                self.eager.note_message();
            }
            #[cfg(target_os = "linux")]
            if chunk.len() == CHUNK {
                in_bulk += self.pipes.drain(from.as_ref(), to.as_ref()).await?;
                if in_bulk >= LONG_TRANSFER {
                    in_bulk = 0;
                    Box::pin(self.pipes.stream(from.as_ref(), to.as_ref())).await?;
                }
            }
        }
    }
}

/// Like [`Relay::carry`], for streams that are more than a socket.
pub(super) async fn join(inside: impl Stream, outside: impl Stream, sending: Sending) {
    async fn one_way(
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        tokio::io::copy(&mut from, &mut to).await?;
        to.shutdown().await
    }
    let ((inside_read, inside_write), (outside_read, outside_write)) =
        (split(inside), split(outside));
    let mut out = pin!(async {
        let _sending = sending;
        one_way(inside_read, outside_write).await
    });
    let mut back = pin!(one_way(outside_read, inside_write));
    let _ = tokio::select! {
        sent = &mut out => if sent.is_ok() { back.await } else { sent },
        // A client that has left cannot be answered, but what it wrote is still passed on.
        answered = &mut back => match answered {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause),
            _ => out.await,
        },
    };
}

/// Gives the result if it is ready now.
async fn poll_once<T>(work: impl Future<Output = io::Result<T>>) -> Option<io::Result<T>> {
    tokio::select! {
        biased;
        result = work => Some(result),
        () = tokio::task::coop::consume_budget() => None,
    }
}

/// Makes the coming close a reset.
pub(super) fn reset(stream: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}
