//! A socket with bytes that were read early put back in front of it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::relay::{Relay, Senders, Sending};

/// rustls asks for 4 KiB at a time, which would make a download mostly system calls.
const SMALL_READ: usize = 4096;
const BULK_READ: usize = 128 << 10;

/// Also turns a run of small reads into large ones. It holds no buffer while it is idle.
pub(super) struct ReadAhead {
    stream: TcpStream,
    early: Bytes,
    /// Whether the last read left data behind in the socket.
    busy: bool,
    /// For a socket that leads out: the jail counts as sending from a stalled write to the flush.
    senders: Option<Arc<Senders>>,
    stalled: Option<Sending>,
}

impl ReadAhead {
    pub fn new(stream: TcpStream, early: impl Into<Bytes>) -> Self {
        Self { stream, early: early.into(), busy: false, senders: None, stalled: None }
    }

    pub fn upstream(stream: TcpStream, relay: &Relay) -> Self {
        Self { senders: Some(relay.senders.clone()), ..Self::new(stream, Bytes::new()) }
    }

    fn poll_bulk(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.stream.poll_read_ready(context))?;
        let mut buffer = Vec::with_capacity(BULK_READ);
        match self.stream.try_read_buf(&mut buffer) {
            Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => return Err(cause).into(),
            _ => self.busy = buffer.len() >= SMALL_READ,
        }
        self.early = buffer.into();
        Ok(()).into()
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.early.is_empty() && self.busy && buffer.remaining() < BULK_READ / 4 {
            ready!(self.poll_bulk(context))?;
        }
        if self.early.is_empty() {
            let wanted = buffer.remaining();
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
            self.busy = buffer.remaining() == 0 && wanted <= SMALL_READ;
        } else {
            let length = self.early.len().min(buffer.remaining());
            buffer.put_slice(&self.early[..length]);
            self.early.advance(length);
            if self.early.is_empty() {
                self.early = Bytes::new();
            }
        }
        Ok(()).into()
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        if written.is_pending() && self.stalled.is_none() {
            self.stalled = self.senders.as_ref().map(Senders::add);
        }
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.stalled = None;
        Ok(()).into()
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
