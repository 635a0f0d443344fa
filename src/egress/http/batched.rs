//! Gathers the frames that an HTTP/2 connection writes in one turn into one write.
//!
//! The HTTP/2 library flushes after every DATA frame, and frames are often only 8 KiB. Here a
//! write asks for another turn, and the read that begins each turn does the flushing.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Stream;

const BATCH: usize = 96 << 10;

pub(super) struct Batched<S> {
    stream: S,
    gathered: BytesMut,
    unflushed: bool,
}

impl<S: Stream> Batched<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, gathered: BytesMut::new(), unflushed: false }
    }

    fn poll_send(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while !self.gathered.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.gathered))? {
                0 => return Err(io::ErrorKind::WriteZero.into()).into(),
                written => self.gathered.advance(written),
            }
        }
        Ok(()).into()
    }

    fn poll_settle(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        if self.unflushed {
            ready!(self.poll_send(context))?;
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
            (self.gathered, self.unflushed) = (BytesMut::new(), false);
        }
        Ok(()).into()
    }
}

impl<S: Stream> AsyncRead for Batched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        // Reading goes on while writing is stuck or broken: the peer's last frames say why.
        let _ = self.poll_settle(context);
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: Stream> AsyncWrite for Batched<S> {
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
        if self.gathered.len() >= BATCH {
            ready!(self.poll_send(context))?;
        }
        if !std::mem::replace(&mut self.unflushed, true) {
            context.waker().wake_by_ref();
        }
        // One allocation for a whole batch, once a frame shows that a transfer is under way.
        if slices.iter().any(|slice| slice.len() >= 4096) {
            let room = (BATCH + (20 << 10)).saturating_sub(self.gathered.len());
            self.gathered.reserve(room);
        }
        let before = self.gathered.len();
        slices.iter().for_each(|slice| self.gathered.extend_from_slice(slice));
        Ok(self.gathered.len() - before).into()
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Ok(()).into()
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_settle(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
