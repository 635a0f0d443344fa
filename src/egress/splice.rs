//! Moves bulk data between sockets inside the kernel.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::lock;
use super::relay::Broken;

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
    /// Moves what `from` has for now. With no pipe to spare, it leaves that to the caller.
    pub async fn drain(&self, from: &TcpStream, to: &TcpStream) -> Result<(), Broken> {
        let Some((pipe, _loan)) = self.borrow() else { return Ok(()) };
        loop {
            let mut held = match from.try_io(Interest::READABLE, || shift(from, &pipe.1, PIPE_SIZE))
            {
                Ok(0) => break,
                Ok(length) => length,
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => return Err(Broken::Source),
            };
            while held > 0 {
                let sent = to.async_io(Interest::WRITABLE, || shift(&pipe.0, to, held)).await;
                held -= sent.or(Err(Broken::Sink))?;
            }
        }
        // Only an empty pipe goes back, so no bytes cross to another connection.
        lock(&self.0).empty.push(pipe);
        Ok(())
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
