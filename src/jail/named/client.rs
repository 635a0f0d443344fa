//! A named jail, from a process that runs commands in it.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::SystemTime;

use serde::de::DeserializeOwned;

use super::{Registry, Request, VERSION, require_same_user};
use crate::Error;
use crate::backend::protocol::Answer;
use crate::error::Step;
use crate::jail::audience::Audience;
use crate::jail::command::Invocation;
use crate::jail::{Cause, Description, Jail, Place};
use crate::process::channel::{Channel, exactly};

struct Client {
    address: Address,
    description: Description,
    events: Arc<Channel>,
    reader: Option<JoinHandle<()>>,
}

struct Address {
    registry: Registry,
    name: String,
}

pub(super) fn connect(registry: Registry, name: &str) -> Result<Jail, Error> {
    let address = Address { registry, name: name.into() };
    let events = Arc::new(address.send(&Request::Join, &[])?);
    let description = events.receive().step(|| format!("reach the jail {name}"))?;

    let audience = Arc::<Audience>::default();
    let (source, listeners) = (Arc::clone(&events), Arc::clone(&audience));
    let reader = std::thread::Builder::new().spawn(move || {
        while let Ok(line) = source.receive::<String>() {
            serde_json::from_str(&line).into_iter().for_each(|event| listeners.tell(&event));
        }
    });
    let reader = Some(reader.step(|| "listen to the jail's events")?);
    Ok(Jail { place: Arc::new(Client { address, description, events, reader }), audience })
}

impl Address {
    fn send(&self, request: &Request, descriptors: &[BorrowedFd<'_>]) -> Result<Channel, Error> {
        let refuse = |reason: String| Error::Name { name: self.name.clone(), reason };
        let step = || format!("reach the jail {}", self.name);
        let socket = match UnixStream::connect(self.registry.file(&self.name, "socket")?) {
            Err(e)
                if matches!(
                    e.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
                ) =>
            {
                return Err(refuse("no jail of this name is running".into()));
            }
            connected => connected.step(step)?,
        };
        require_same_user(&socket).step(step)?;
        let channel = Channel::from(OwnedFd::from(socket));
        let (version, pid): (String, u32) = channel.receive().step(step)?;
        if version != VERSION {
            return Err(refuse(format!("vis-jail {version} started it; end it with `kill {pid}`")));
        }
        channel.send_with(request, descriptors).step(step)?;
        Ok(channel)
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Option<T> {
        self.send(request, &[]).ok()?.receive().ok()
    }
}

impl Place for Client {
    fn description(&self) -> &Description {
        &self.description
    }

    fn start(&self, invocation: Invocation, streams: &[BorrowedFd<'_>]) -> Result<Channel, Error> {
        let channel = self.address.send(&Request::Start(invocation), streams)?;
        let (answer, link) = channel.receive_with::<Answer>().map_err(|_| Error::Stopped)?;
        answer?;
        exactly(link).map(|[link]| link.into()).step(|| "receive the command's link")
    }

    fn explain_missing(&self, program: &OsStr) -> Option<String> {
        self.address.ask(&Request::ExplainMissing(program.into()))?
    }

    fn cause(&self, status: ExitStatus, since: SystemTime) -> Option<Cause> {
        self.address.ask(&Request::Cause { wait_status: status.into_raw(), since })?
    }

    fn protect(&self, file: &std::path::Path) -> Result<(), Error> {
        Ok(self.address.ask::<Answer>(&Request::Protect(file.into())).ok_or(Error::Stopped)??)
    }

    fn stop(&self) {
        self.address.ask::<()>(&Request::Stop);
    }
}

impl Drop for Client {
    /// Events that have arrived are still delivered.
    fn drop(&mut self) {
        self.events.close();
        let is_other =
            |reader: &JoinHandle<()>| reader.thread().id() != std::thread::current().id();
        let _ = self.reader.take().filter(is_other).map(JoinHandle::join);
    }
}
