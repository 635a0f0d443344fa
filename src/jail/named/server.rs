//! A named jail, from the process that holds it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Registry, Request, VERSION, require_same_user};
use crate::Error;
use crate::backend::protocol::Answer;
use crate::error::Step;
use crate::jail::Jail;
use crate::process::channel::Channel;
use crate::process::readable;
use crate::sync::lock;

/// A client that reads no events for this long is dropped, so that it cannot hold the jail up.
const PATIENCE: Duration = Duration::from_secs(1);

/// A name that this process has reserved. Dropping it, or dying, frees the name.
#[derive(Debug)]
pub struct Listener {
    socket: UnixListener,
    files: [PathBuf; 2],
    _lock: File,
    _registry: Registry,
}

impl Listener {
    pub(super) fn claim(registry: Registry, name: &str) -> Result<Self, Error> {
        let files = [registry.file(name, "socket")?, registry.file(name, "lock")?];
        let step = || format!("claim the name {name}");
        let Some(lock) = lock_file(&files[1]).step(step)? else {
            let reason = "a jail of this name is running already".into();
            return Err(Error::Name { name: name.into(), reason });
        };
        let _ = fs::remove_file(&files[0]);
        let socket = UnixListener::bind(&files[0]).step(step)?;
        Ok(Self { socket, files, _lock: lock, _registry: registry })
    }

    /// Runs other processes' commands in `jail`, until one of them stops it or it ends.
    pub fn serve(self, jail: &Jail) -> io::Result<()> {
        // The client that asks for the stop waits until its connection closes.
        let (stops, stop) = Channel::pair()?;
        let stop = Arc::new(Mutex::new(stop));
        let stopper = loop {
            let sources = [Some(self.socket.as_fd()), Some(stops.as_fd()), jail.place.end_signal()];
            match readable(&sources, None)?[..] {
                [_, true, _] => break Some(stops.receive_with::<()>()?),
                [_, _, true] => break None,
                [true, ..] => {}
                _ => continue,
            }
            let Ok((client, _)) = self.socket.accept() else { continue };
            let (jail, stop) = (jail.clone(), Arc::clone(&stop));
            let _ = std::thread::Builder::new().spawn(move || answer(client, &jail, &stop));
        };
        jail.stop();
        drop(self);
        drop(stopper);
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.files.iter().for_each(|file| drop(fs::remove_file(file)));
    }
}

/// Gives nothing if a live process holds the lock.
fn lock_file(path: &Path) -> io::Result<Option<File>> {
    loop {
        let file = File::options().create(true).append(true).open(path)?;
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        // Its last holder may have removed it between our open and our lock.
        if file.metadata()?.nlink() > 0 {
            return Ok(Some(file));
        }
    }
}

fn answer(client: UnixStream, jail: &Jail, stop: &Mutex<Channel>) -> io::Result<()> {
    require_same_user(&client)?;
    client.set_write_timeout(Some(PATIENCE))?;
    let client = Channel::from(OwnedFd::from(client));
    client.send(&(VERSION, std::process::id()))?;
    let (request, streams) = client.receive_with()?;
    match request {
        Request::Join => send_events(client, jail),
        Request::Start(invocation) => {
            let started =
                jail.place.start(invocation, &streams.iter().map(AsFd::as_fd).collect::<Vec<_>>());
            match started {
                Ok(link) => client.send_with(&Answer::Ok(()), &[link.as_fd()]),
                Err(error) => client.send(&Answer::Err(error.into())),
            }
        }
        Request::ExplainMissing(program) => client.send(&jail.place.explain_missing(&program)),
        Request::Cause { wait_status, since } => {
            client.send(&jail.place.cause(ExitStatus::from_raw(wait_status), since))
        }
        Request::Protect(file) => {
            let answer: Answer = jail.place.protect(file.as_ref()).map_err(Into::into);
            client.send(&answer)
        }
        Request::Stop => lock(stop).send_with(&(), &[client.as_fd()]),
    }
}

/// Returns when the client has gone.
fn send_events(client: Channel, jail: &Jail) -> io::Result<()> {
    let turn = Arc::new(Mutex::new(()));
    let client = Arc::new(client);
    let (listening, turns) = (Arc::downgrade(&client), Arc::clone(&turn));
    // The description goes first, and no event after it is missed.
    let first = lock(&turn);
    let membership = jail.audience.join(move |event| {
        let _turn = lock(&turns);
        let line = serde_json::to_string(event).unwrap_or_default();
        listening.upgrade().is_some_and(|client| client.send(&line).is_ok())
    });
    let described = client.send(jail.description());
    drop(first);
    let _ = described.and_then(|()| client.receive::<()>());
    jail.audience.leave(&membership);
    Ok(())
}
