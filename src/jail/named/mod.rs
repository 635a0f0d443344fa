//! Jails with a name, which any process of the same user can run commands in.
//!
//! One process holds the jail and [serves](Listener::serve) it. The control socket lies in
//! vis-jail's state folder, which only the user can enter and which no jail can see.

mod client;
mod server;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub use self::server::Listener;
use super::command::Invocation;
use super::{Description, Jail};
use crate::Error;
use crate::error::Step;
use crate::state::make_folder;

const LONGEST_NAME: usize = 48;

/// One connection carries one of these, after the version.
#[derive(Serialize, Deserialize)]
enum Request {
    /// Answered with a [`Description`], and then with events, as JSON, until the client goes.
    Join,
    /// Answered with a result, and the command's link.
    Start(Invocation),
    ExplainMissing(OsString),
    Cause {
        wait_status: i32,
        since: SystemTime,
    },
    Protect(OsString),
    /// The connection closes when the jail has ended.
    Stop,
}

/// Messages have no stable form, so both sides must be the same release.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The user's named jails.
#[derive(Debug)]
pub struct Registry {
    folder: PathBuf,
    /// Short paths go through this, since a socket's address holds about a hundred bytes.
    opened: File,
}

impl Registry {
    /// Opens the registry of the user that `HOME` and `XDG_STATE_HOME` name.
    pub fn open() -> Result<Self, Error> {
        let launcher = crate::config::Loader::new().launcher().map_err(io::Error::other);
        let opened = launcher.and_then(|(launcher, _)| {
            let state = launcher.state_dir;
            let folder = state.join("jails");
            make_folder(&folder)?;
            Ok(Self { opened: File::open(&folder)?, folder })
        });
        opened.step(|| "open the folder of named jails")
    }

    /// A handle on a running jail. Dropping it leaves the jail running.
    pub fn connect(&self, name: &str) -> Result<Jail, Error> {
        client::connect(self.try_clone()?, name)
    }

    /// The running jails, by name. What a crashed one left behind is cleared.
    pub fn list(&self) -> Result<Vec<(String, Description)>, Error> {
        let mut jails = Vec::new();
        for entry in self.folder.read_dir().step(|| "list the named jails")?.flatten() {
            let file_name = entry.file_name();
            let Some(name) = file_name.to_str().and_then(|name| name.strip_suffix(".lock")) else {
                continue;
            };
            match self.connect(name) {
                Ok(jail) => jails.push((name.to_owned(), jail.description().clone())),
                // Claiming the name, and letting go of it, removes its files.
                Err(_) => drop(self.claim(name)),
            }
        }
        jails.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(jails)
    }

    /// Reserves a name, for this process to serve a jail under.
    pub fn claim(&self, name: &str) -> Result<Listener, Error> {
        Listener::claim(self.try_clone()?, name)
    }

    fn try_clone(&self) -> Result<Self, Error> {
        let opened = self.opened.try_clone().step(|| "open the folder of named jails")?;
        Ok(Self { folder: self.folder.clone(), opened })
    }

    fn file(&self, name: &str, extension: &str) -> Result<PathBuf, Error> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.bytes().all(is_plain) {
            let reason = format!("a name has 1 to {LONGEST_NAME} letters, digits, dots, - or _");
            return Err(Error::Name { name: name.into(), reason });
        }
        let file = format!("{name}.{extension}");
        if cfg!(target_os = "linux") {
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(&self.opened);
            return Ok(format!("/proc/self/fd/{descriptor}/{file}").into());
        }
        Ok(self.folder.join(file))
    }
}

/// The folder's mode already keeps other users out. This also holds if someone loosens it.
fn require_same_user(socket: &std::os::unix::net::UnixStream) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    let peer = rustix::net::sockopt::socket_peercred(socket)?.uid.as_raw();
    #[cfg(not(target_os = "linux"))]
    let peer = nix::unistd::getpeereid(socket)?.0.as_raw();
    if peer == rustix::process::geteuid().as_raw() {
        Ok(())
    } else {
        Err(io::ErrorKind::PermissionDenied.into())
    }
}
