//! Moves bulk data between sockets inside the kernel.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::lock;
use super::relay::Broken;
use crate::sys::readiness::set_low_water_mark;

const BATCH: i32 = 256 << 10;
const PATIENCE: Duration = Duration::from_millis(1);
const PIPE_SIZE: usize = 512 << 10;
/// Past 64 MiB of pipes, the kernel gives tiny ones to all of the user's programs.
const MAX_PIPES: usize = 8;

/// A few pipes that connections borrow for as long as data is waiting.
#[derive(Default)]
pub(super) struct Pipes(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    empty: Vec<(OwnedFd, OwnedFd)>,
    lent: usize,
}

struct Loan<'a>(&'a Pipes);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).lent -= 1;
    }
}

impl Pipes {
    /// Moves a fast stream in large pieces, since waking for each packet costs more than the
    /// copy. Returns when it slows down, so its last bytes are late by a millisecond or two.
    pub async fn stream(&self, from: &TcpStream, to: &TcpStream) -> Result<(), Broken> {
        if set_low_water_mark(from, BATCH).is_err() {
            return Ok(());
        }
        while timeout(PATIENCE, from.readable()).await.is_ok() && self.drain(from, to).await? > 0 {}
        set_low_water_mark(from, 1).or(Err(Broken::Source))
    }

    /// Moves what `from` has for now, and says how much. With no pipe to spare, it moves nothing.
    pub async fn drain(&self, from: &TcpStream, to: &TcpStream) -> Result<usize, Broken> {
        let Some((pipe, _loan)) = self.borrow() else { return Ok(0) };
        let mut moved = 0;
        loop {
            let mut held = match from.try_io(Interest::READABLE, || shift(from, &pipe.1, PIPE_SIZE))
            {
                Ok(0) => break,
                Ok(length) => length,
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => return Err(Broken::Source),
            };
            moved += held;
            while held > 0 {
                let sent = to.async_io(Interest::WRITABLE, || shift(&pipe.0, to, held)).await;
                held -= sent.or(Err(Broken::Sink))?;
            }
        }
        // Only an empty pipe goes back, so no bytes cross to another connection.
        lock(&self.0).empty.push(pipe);
        Ok(moved)
    }

    fn borrow(&self) -> Option<((OwnedFd, OwnedFd), Loan<'_>)> {
        let mut stock = lock(&self.0);
        let pipe = match stock.empty.pop() {
            Some(pipe) => pipe,
            None if stock.lent >= MAX_PIPES => return None,
            None => {
                let pipe = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
                // A pipe of the default size is only slower.
                let _ = fcntl_setpipe_size(&pipe.0, PIPE_SIZE);
                pipe
            }
        };
        stock.lent += 1;
        Some((pipe, Loan(self)))
    }
}

fn shift(from: impl AsFd, to: impl AsFd, length: usize) -> io::Result<usize> {
    Ok(splice(from, None, to, None, length, SpliceFlags::MOVE | SpliceFlags::NONBLOCK)?)
}
