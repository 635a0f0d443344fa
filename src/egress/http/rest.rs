//! Lets an HTTP/1.1 connection rest between requests, without hyper's 20 KiB of buffers and state.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use hyper::rt::{Sleep, Timer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::Stream;
use crate::egress::gate::Gate;
use crate::egress::relay::Sending;
use crate::sync::lock;

const LULL: Duration = Duration::from_millis(250);

/// What hyper is doing with a connection.
pub(super) struct Activity {
    gate: Arc<Gate>,
    requests: AtomicU64,
    awaits_head: AtomicBool,
    has_unsent: AtomicBool,
    /// Held from when a request may come until a lull after it, so that it is passed on even if
    /// its command has ended. A body has a hold of its own.
    sending: Mutex<Option<Sending>>,
}

impl Activity {
    pub fn new(gate: Arc<Gate>) -> Self {
        let sending = Mutex::new(Some(gate.relay.sending()));
        let (requests, awaits_head, has_unsent) = Default::default();
        Self { gate, requests, awaits_head, has_unsent, sending }
    }

    pub fn stop_sending(&self) {
        lock(&self.sending).take();
    }

    pub fn request_began(&self) {
        self.requests.fetch_add(1, Relaxed);
        self.awaits_head.store(false, Relaxed);
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    /// Returns once hyper has had nothing to do for a while, and so can be taken apart.
    pub async fn lull(&self) {
        loop {
            let before = self.requests();
            tokio::time::sleep(LULL).await;
            match self.awaits_head.load(Relaxed) {
                _ if self.requests() != before => {}
                true if !self.has_unsent.load(Relaxed) => return,
                _ => self.stop_sending(),
            }
        }
    }
}

/// hyper sets its timer exactly when it begins to wait for a head. This one notes that, and never fires.
pub(super) struct HeadTimer(pub Arc<Activity>);

struct Never;

impl Future for Never {
    type Output = ();

    fn poll(self: Pin<&mut Self>, _: &mut Context) -> Poll<()> {
        Poll::Pending
    }
}

impl Sleep for Never {}

impl Timer for HeadTimer {
    fn sleep(&self, _: Duration) -> Pin<Box<dyn Sleep>> {
        Box::pin(Never)
    }

    fn sleep_until(&self, _: Instant) -> Pin<Box<dyn Sleep>> {
        self.0.awaits_head.store(true, Relaxed);
        lock(&self.0.sending).get_or_insert_with(|| self.0.gate.relay.sending());
        Box::pin(Never)
    }
}

/// A client's stream, which can be handed to hyper again with what hyper had read of it.
pub(super) struct Restful<S> {
    pub stream: S,
    pub unread: Bytes,
    activity: Arc<Activity>,
}

impl<S: Stream> Restful<S> {
    pub fn new(stream: S, activity: Arc<Activity>) -> Self {
        Self { stream, unread: Bytes::new(), activity }
    }

    /// Waits for more of a head than `begun`. False if the client has left.
    pub async fn rest(&mut self, begun: Bytes) -> bool {
        let mut next = [0];
        // A copy, so that hyper's buffer is freed.
        let mut unread = [&begun[..], &std::mem::take(&mut self.unread)].concat();
        drop(begun);
        let has_more = self.stream.read(&mut next).await.is_ok_and(|length| length > 0);
        unread.extend(next);
        self.unread = unread.into();
        has_more
    }

    fn sending<T>(&mut self, send: impl FnOnce(Pin<&mut S>) -> Poll<T>) -> Poll<T> {
        let sent = send(Pin::new(&mut self.stream));
        self.activity.has_unsent.store(sent.is_pending(), Relaxed);
        sent
    }
}

impl<S: Stream> AsyncRead for Restful<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(context, buffer);
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        Ok(()).into()
    }
}

impl<S: Stream> AsyncWrite for Restful<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.sending(|stream| stream.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.sending(|stream| stream.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.sending(|stream| stream.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.sending(|stream| stream.poll_shutdown(context))
    }
}
