//! Commands for tokio. They need a runtime with I/O enabled.
//!
//! ```
//! # use vis_jail::{Jail, config::Loader};
//! # let project = tempfile::tempdir()?;
//! # let jail = Jail::new(Loader::new().directory(project.path()).load()?)?;
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//! use vis_jail::Stdio;
//!
//! # tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
//! let mut sort = jail.command("sort");
//! let mut child = sort.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn_async().await?;
//! child.stdin.take().unwrap().write_all(b"b\na\n").await?;
//! let mut sorted = String::new();
//! child.stdout.take().unwrap().read_to_string(&mut sorted).await?;
//!
//! assert_eq!(sorted, "a\nb\n");
//! assert!(child.wait().await?.success());
//! # Ok::<(), Box<dyn std::error::Error>>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::unix::pipe::{Receiver, Sender};

use super::child::{Collector, Handle};
use super::{Command, Exit, Output};
use crate::Error;
use crate::error::Step;
use crate::process::protocol::Control;
use crate::sys::readiness;

/// A command that has started, for tokio. It keeps its jail running.
#[derive(Debug)]
pub struct Child {
    /// Our end of stdin, if that is piped.
    pub stdin: Option<Sender>,
    /// Our end of stdout, if that is piped.
    pub stdout: Option<Receiver>,
    /// Our end of stderr, if that is piped.
    pub stderr: Option<Receiver>,
    /// The command's terminal, if it has one. Dropping it hangs the terminal up.
    pub pty: Option<Pty>,
    /// Readable once the command has ended.
    ended: AsyncFd<OwnedFd>,
    handle: Handle,
}

impl Command {
    /// [`Command::spawn`] for tokio.
    pub async fn spawn_async(&self) -> Result<Child, Error> {
        let super::Child { stdin, stdout, stderr, pty, handle } =
            self.off_thread(Self::spawn).await?;
        let receiver = |pipe: Option<OwnedFd>| pipe.map(Receiver::from_owned_fd).transpose();
        let register = || {
            io::Result::Ok(Child {
                stdin: stdin.map(|pipe| Sender::from_owned_fd(pipe.into())).transpose()?,
                stdout: receiver(stdout.map(Into::into))?,
                stderr: receiver(stderr.map(Into::into))?,
                pty: pty.map(Pty::new).transpose()?,
                ended: watch(&handle.link)?,
                handle,
            })
        };
        register().step(|| "register the command with tokio")
    }

    /// [`Command::status`] for tokio.
    pub async fn status_async(&self) -> Result<Exit, Error> {
        self.spawn_async().await?.wait().await.step(|| "wait for the command")
    }

    /// [`Command::output`] for tokio.
    pub async fn output_async(&self) -> Result<Output, Error> {
        collect(self.off_thread(Self::spawn_for_output).await?)
            .await
            .step(|| "wait for the command")
    }

    /// A start may run a variable's helper, which can take seconds.
    async fn off_thread(
        &self,
        spawn: fn(&Self) -> Result<super::Child, Error>,
    ) -> Result<super::Child, Error> {
        let command = self.clone();
        tokio::task::spawn_blocking(move || spawn(&command)).await.step(|| "start the command")?
    }
}

fn watch(source: impl AsFd) -> io::Result<AsyncFd<OwnedFd>> {
    readiness::watch(source, Interest::READABLE)
}

async fn collect(mut child: super::Child) -> io::Result<Output> {
    let mut collector = Collector::new(&mut child)?;
    let sources = collector.sources().into_iter().flatten().map(watch);
    let (sources, ended) = (sources.collect::<io::Result<Vec<_>>>()?, watch(&child.handle.link)?);
    std::future::poll_fn(|context| {
        loop {
            let has_ended = ended.poll_read_ready(context).is_ready();
            // Readiness is cleared before reading, so nothing that comes meanwhile is missed.
            let mut is_watching = true;
            for source in &sources {
                if let Poll::Ready(mut ready) = source.poll_read_ready(context)? {
                    is_watching &= ready.ready().is_read_closed();
                    ready.clear_ready();
                }
            }
            let has_more = collector.read_available()?;
            match (has_ended, has_more) {
                (true, _) => return Poll::Ready(io::Result::Ok(())),
                (false, true) => context.waker().wake_by_ref(),
                (false, false) if !is_watching => continue,
                (false, false) => {}
            }
            return Poll::Pending;
        }
    })
    .await?;
    Ok(collector.finish(child.handle.wait()))
}

impl Child {
    /// The command's process id, as the jail's own processes see it.
    pub fn id(&self) -> u32 {
        self.handle.pid
    }

    /// Kills the command and what it started. Killing one that has ended does nothing.
    pub fn kill(&self) {
        self.handle.control(Control::Kill);
    }

    /// Sends a signal, such as `libc::SIGINT`, to the command's process group.
    pub fn signal(&self, signal: i32) {
        self.handle.control(Control::SignalGroup(signal));
    }

    /// Closes stdin, and waits for the command to end. It can be cancelled, and called again.
    pub async fn wait(&mut self) -> io::Result<Exit> {
        self.stdin = None;
        self.ended.readable().await?.retain_ready();
        Ok(self.handle.wait())
    }
}

/// The master side of a command's terminal. Reads end when no process has the terminal open.
#[derive(Debug)]
pub struct Pty {
    readiness: AsyncFd<OwnedFd>,
    pty: super::Pty,
}

impl Pty {
    fn new(pty: super::Pty) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&pty, true)?;
        Ok(Self {
            readiness: readiness::watch(&pty, Interest::READABLE | Interest::WRITABLE)?,
            pty,
        })
    }

    /// Sets the terminal's size, and signals its programs to redraw.
    pub fn resize(&self, rows: u16, columns: u16) -> io::Result<()> {
        self.pty.resize(rows, columns)
    }
}

impl AsyncRead for Pty {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut ready = ready!(self.readiness.poll_read_ready(context))?;
            if let Ok(read) = ready.try_io(|_| (&self.pty).read(buffer.initialize_unfilled())) {
                return Poll::Ready(read.map(|length| buffer.advance(length)));
            }
        }
    }
}

impl AsyncWrite for Pty {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut ready = ready!(self.readiness.poll_write_ready(context))?;
            if let Ok(written) = ready.try_io(|_| (&self.pty).write(bytes)) {
                return Poll::Ready(written);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
