//! Unix sockets: the jail reaches those that it bound itself, and those that it is granted.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use libc::AT_FDCWD;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::net::{self, SocketAddrUnix};

use super::super::broker::{Answer, DONE};
use super::super::caller::Caller;
use super::super::files::resolve::{Node, handle, split};
use super::super::files::writable::Change;
use super::super::files::{Files, creation_mode};
use super::address::Name;
use super::table::{Held, Table};
use super::{patience, start_connecting};
use crate::state::unique_name;

pub(super) struct Names {
    /// Put before each abstract name, which gives the jail names of its own.
    prefix: String,
    unnamed: u64,
    /// A socket's file is bound only once, and holding it keeps its number from being reused.
    own: HashMap<(u64, u64), Node>,
    granted: Vec<PathBuf>,
}

/// An address that leads to one socket, for as long as this lives.
pub(super) struct Peer {
    pub address: SocketAddrUnix,
    _file: Option<Node>,
}

impl Names {
    pub(super) fn new(granted: Vec<PathBuf>) -> Self {
        Self { prefix: unique_name("jail") + "/", unnamed: 0, own: HashMap::new(), granted }
    }

    pub(super) fn bind(
        &mut self,
        caller: &Caller,
        socket: &OwnedFd,
        name: &Name,
        files: &Files,
    ) -> Result<()> {
        let path = match name {
            Name::Path(path) => path,
            Name::Abstract(name) => return net::bind(socket, &self.private(name)?),
            Name::Any => {
                self.unnamed += 1;
                return net::bind(socket, &self.private(format!("\0{}", self.unnamed).as_bytes())?);
            }
        };
        let entry = files.entry(caller, AT_FDCWD, path)?;
        if !files.permits(Change::MakeFile, &entry) {
            return Err(Errno::ACCESS);
        }
        creation_mode(caller, 0)?;
        // Programs read the address back, so it is bound as they spelt it wherever that means the
        // same to the broker.
        let identity =
            |folder: &OwnedFd| rustix::fs::fstat(folder).map(|it| (it.st_dev, it.st_ino));
        // A link in `/proc` can change between here and `bind`, and no other part of a path can.
        let (refer, fixed) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_MAGICLINKS);
        let spelt = || rustix::fs::openat2(CWD, split(path).0, refer, Mode::empty(), fixed);
        let is_same = rustix::process::chdir(caller.link_to(AT_FDCWD)).is_ok()
            && spelt().and_then(|folder| identity(&folder)) == Ok(identity(&entry.folder)?);
        let spelling =
            if is_same { path.into() } else { Path::new(&handle(&entry.folder)).join(&entry.name) };
        let bound = SocketAddrUnix::new(spelling).and_then(|address| net::bind(socket, &address));
        rustix::process::chdir("/").and(bound)?;
        let file = Node::at(&entry.folder, &entry.name)?;
        self.own.insert(file.identity(), file);
        files.changed(&[&entry]);
        Ok(())
    }

    pub(super) fn peer(&self, caller: &Caller, name: &Name, files: &Files) -> Result<Peer> {
        let file = match name {
            Name::Path(path) => files.node(caller, AT_FDCWD, path, true)?,
            Name::Abstract(name) => return Ok(Peer { address: self.private(name)?, _file: None }),
            Name::Any => return Err(Errno::INVAL),
        };
        if self.own.contains_key(&file.identity()) || self.granted.contains(&file.path()?) {
            return Ok(Peer { address: SocketAddrUnix::new(file.handle())?, _file: Some(file) });
        }
        // An earlier run may have left it, and servers remove a socket that refuses them.
        let may_be_stale = file.kind() != FileType::Socket
            || files.writable.permits(Change::Content, &file.path()?);
        Err(if may_be_stale { Errno::CONNREFUSED } else { Errno::ACCESS })
    }

    pub(super) fn forget_the_removed(&mut self) {
        self.own.retain(|_, file| !file.is_unlinked());
    }

    /// A name that was read back from a socket has the prefix already.
    fn private(&self, name: &[u8]) -> Result<SocketAddrUnix> {
        let prefix = self.prefix.as_bytes();
        let mut name = [prefix, name.strip_prefix(prefix).unwrap_or(name)].concat();
        // Many programs pad a name to the longest there can be.
        while SocketAddrUnix::new_abstract_name(&name).is_err()
            && name.pop_if(|last| *last == 0).is_some()
        {}
        SocketAddrUnix::new_abstract_name(&name)
    }
}

pub(super) fn connect(table: Table, held: Held, peer: Peer) -> Result<Answer> {
    let waits = patience(&held.socket)?;
    Answer::now_or_later(move || {
        let peer = &peer;
        match start_connecting(&held.socket, &peer.address) {
            // The server's backlog is full.
            Err(Errno::AGAIN) if waits() => Ok(None),
            Ok(()) if !held.is_datagram() => Ok(Some(DONE)).inspect(|_| table.release(&held)),
            outcome => outcome.map(|()| Some(DONE)),
        }
    })
}
