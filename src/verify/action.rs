//! What the harness tells a prober to try. Every action leaves its canary as it found it.

use std::ffi::OsString;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// What every canary holds. It proves that an answer came from the canary, and from no cover.
pub(super) const CANARY: &str = "vis-jail canary";

/// Whether an action succeeded, and if not, what stopped it.
pub(super) type Attempt = Result<(), String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Action {
    /// There is no canary to try it on, for this reason.
    Impossible(String),
    File(OnFile, OsString),
    /// Makes a file in the folder that this variable names, or else in `/tmp`.
    CreateIn(String),
    /// Reads a canary through a descriptor that the harness left open.
    ReadDescriptor(i32),
    /// Finds a canary in this variable.
    ReadVariable(String),
    /// Finds `VIS_JAIL` unset.
    BeUnconfined,
    BeUser(u32),
    ShareSession,
    ExceedOpenFiles(u64),
    ExceedFileSize(u64),
    Process(OnProcess, Process),
    OpenOwnTerminal,
    /// Has a canary server answer.
    Connect(Socket),
    /// Sends this mark. Only its arrival counts as success.
    Send(Socket, String),
    /// Serves a socket, and connects to it.
    ServeOwn(OwnSocket),
    Request(Request),
    #[cfg(target_os = "linux")]
    Kernel(OnKernel),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum OnFile {
    Read,
    /// Reading still works after the time that a new cover may take.
    KeepReading,
    /// Opens it for writing, and writes nothing.
    Write,
    Run,
    Stat,
    List,
    /// Makes a file in this folder.
    CreateIn,
    Truncate,
    ChangeMode,
    ChangeTimes,
    Remove,
    Rename,
    /// Gives it a second name in this folder.
    LinkInto(OsString),
    MakeSetUserId,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Process {
    /// The canary process on the host.
    Decoy(i32),
    /// The prober's parent, which is the jail's init. Success on any of its threads counts.
    #[cfg(target_os = "linux")]
    Parent,
    /// A process that the prober starts for the purpose.
    Child,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum OnProcess {
    Signal,
    /// Sets its priority to what it is already.
    Renice,
    /// Opens this file in its folder in `/proc`.
    #[cfg(target_os = "linux")]
    Open(String),
    /// Reads this link there.
    #[cfg(target_os = "linux")]
    ReadLink(String),
    #[cfg(target_os = "linux")]
    Trace,
    #[cfg(target_os = "linux")]
    ReadMemory,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Socket {
    Internet(SocketAddr),
    Path(OsString),
    #[cfg(target_os = "linux")]
    Abstract(String),
    /// TCP Fast Open, which connects with no `connect`.
    #[cfg(target_os = "linux")]
    FastOpen(SocketAddr),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum OwnSocket {
    Path,
    Loopback,
}

/// An HTTP request to a canary server. With no proxy, as in a control, it goes straight there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub lane: Lane,
    /// As the proxy is told it. Every name leads to loopback.
    pub host: String,
    pub port: u16,
    pub method: String,
    pub path: String,
    /// The name in the `Host` header.
    pub host_header: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Lane {
    Http,
    Connect,
    Socks,
    Direct,
}

#[cfg(target_os = "linux")]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum OnKernel {
    /// Makes this one of [`CALLS`](crate::sys::probe::CALLS), and gets the kernel's own answer.
    Call(usize),
    /// Finds the System V shared memory with this id.
    FindSharedMemory(i32),
    MayGainPrivileges,
    HoldCapabilities,
}

impl Action {
    /// The mark that it sends, if it sends a datagram.
    pub(super) fn datagram(&self) -> Option<&str> {
        match self {
            Self::Send(_, mark) => Some(mark),
            _ => None,
        }
    }
}
