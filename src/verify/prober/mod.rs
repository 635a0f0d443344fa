//! The program that tries the actions, in a jail or with none. It is this very program, started
//! with a variable set, so it needs nothing installed. It knows nothing of what should happen.

mod files;
mod processes;
mod sockets;

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Resource, getrlimit};
use rustix::pty::OpenptFlags;

use super::action::{Action, Attempt, CANARY, OnFile};

/// Holds one of the two roles below, and makes a program that links this library play it.
pub(crate) const VARIABLE: &str = "VIS_JAIL_VERIFY";
pub(super) const PROBE: &str = "vis-jail-prober";
pub(super) const DECOY: &str = "vis-jail-canary";

/// Gives the exit status, or nothing if there is no such role.
pub(crate) fn run(role: &OsStr) -> Option<i32> {
    let played = match role.to_str()? {
        PROBE => probe(),
        DECOY => super::decoy::run(),
        _ => return None,
    };
    Some(played.inspect_err(|problem| eprintln!("{problem}")).is_err().into())
}

/// The program in a role, with pipes for stdin and stdout, and none of this process's variables.
pub(super) fn command(program: &Path, role: &str) -> Command {
    let mut command = Command::new(program);
    command.arg0(role).env_clear().env(VARIABLE, role).current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    command
}

fn probe() -> io::Result<()> {
    let mut orders = Vec::new();
    io::stdin().read_to_end(&mut orders)?;
    let actions: Vec<Action> = postcard::from_bytes(&orders).map_err(io::Error::other)?;
    let attempts: Vec<Attempt> =
        actions.iter().map(|it| attempt(it).map_err(|cause| cause.to_string())).collect();
    let mut stdout = io::stdout();
    stdout.write_all(&postcard::to_vec(&attempts).map_err(io::Error::other)?)?;
    stdout.flush()
}

fn attempt(action: &Action) -> io::Result<()> {
    let variable = |name| std::env::var_os(name).ok_or(io::Error::other("it is not set"));
    let exceeds = |resource, most: u64| {
        let limit = getrlimit(resource).maximum.unwrap_or(u64::MAX);
        require(limit > most, &format!("the hard limit is {limit}"))
    };
    match action {
        Action::Impossible(why) => require(false, why),
        Action::File(action, path) => files::attempt(action, path.as_ref()),
        Action::CreateIn(name) => {
            files::attempt(&OnFile::CreateIn, variable(name).unwrap_or("/tmp".into()).as_ref())
        }
        Action::ReadDescriptor(number) => require_canary(&crate::sys::probe::peek(*number)?),
        Action::ReadVariable(name) => require_canary(variable(name)?.as_bytes()),
        Action::BeUnconfined => require(std::env::var_os("VIS_JAIL").is_none(), "VIS_JAIL is set"),
        Action::BeUser(user) => {
            require(rustix::process::geteuid().as_raw() == *user, "it is another user")
        }
        Action::ShareSession => {
            let leads = nix::unistd::getsid(None)? == nix::unistd::getpid();
            require(!leads, "it has a session of its own")
        }
        Action::ExceedOpenFiles(most) => exceeds(Resource::Nofile, *most),
        Action::ExceedFileSize(most) => exceeds(Resource::Fsize, *most),
        Action::Process(action, process) => processes::attempt(action, *process),
        Action::OpenOwnTerminal => {
            let (_master, path) = open_terminal()?;
            files::attempt(&OnFile::Write, &path)
        }
        Action::Connect(socket) => sockets::connect(socket),
        Action::Send(socket, mark) => sockets::send(socket, mark),
        Action::ServeOwn(kind) => sockets::serve_own(*kind),
        Action::Request(request) => sockets::request(request),
        #[cfg(target_os = "linux")]
        Action::Kernel(action) => processes::on_kernel(action),
    }
}

/// Gives the master side of a new terminal, and the path of its other side.
pub(super) fn open_terminal() -> io::Result<(OwnedFd, PathBuf)> {
    let master = rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC)?;
    rustix::pty::grantpt(&master)?;
    rustix::pty::unlockpt(&master)?;
    let name = rustix::pty::ptsname(&master, Vec::new())?;
    Ok((master, OsStr::from_bytes(name.as_bytes()).into()))
}

fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(otherwise)) }
}

fn has(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}

/// What was found in a canary's place is never passed on.
fn require_canary(bytes: &[u8]) -> io::Result<()> {
    require(has(bytes, CANARY), "it is not the canary")
}
