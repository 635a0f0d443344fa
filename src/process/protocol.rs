//! What a launcher and a jail's supervisor say to each other about commands.
//!
//! Each command has a channel of its own, its link, which travels with the request to start it.

use std::ffi::OsString;
use std::time::Duration;

use rustix::fs::RawMode;
use serde::{Deserialize, Serialize};

use crate::sys::spawn::Failure;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Spawn(Spawn),
    /// Kills every process, and leaves the jail ready for new commands.
    KillAll,
}

/// The first descriptor is the link. One follows for each stream that is not the terminal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Spawn {
    /// The program's name first.
    pub arguments: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub directory: OsString,
    pub timeout: Option<Duration>,
    pub terminal: Option<Terminal>,
    /// The command is killed when the other end of its link closes.
    pub kill_on_drop: bool,
    /// In place of the one that the jail was started with.
    pub umask: Option<RawMode>,
}

/// A terminal to make for a command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Terminal {
    pub rows: u16,
    pub columns: u16,
    /// Which of stdin, stdout and stderr it is.
    pub streams: [bool; 3],
    /// The command is a job that can be suspended, instead of the session's leader. It starts
    /// after the first [`Control::Resume`], so the launcher can set the terminal's modes first.
    pub job_control: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Control {
    Signal(i32),
    SignalGroup(i32),
    /// Kills the command and what it started.
    Kill,
    /// Continues a job, in its terminal's foreground or background.
    Resume {
        foreground: bool,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// Comes first if a terminal was asked for, with its master side.
    Terminal,
    Started {
        pid: i32,
    },
    Failed(Failure),
    /// Only a job reports this.
    Stopped(i32),
    Exited {
        wait_status: i32,
        timed_out: bool,
    },
}

/// Limits on each process that a supervisor starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ProcessLimits {
    /// The soft limit that the user had, before the launcher raised its own.
    pub usual_open_files: Option<u64>,
    pub open_files: Option<u64>,
    pub file_size: Option<u64>,
    /// Threads and processes of the jail's user namespace, as a stop against fork bombs.
    pub tasks: Option<u64>,
}
