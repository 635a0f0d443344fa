//! The two processes that hold a jail.
//!
//! The supervisor is confined once, by `sandbox-exec`, and starts every command. So commands share
//! one sandbox, in which they can signal each other, and a failed `exec` gives its true error.
//!
//! They can signal the supervisor too. So the init stays outside, where they cannot, and ends the
//! jail when the launcher has gone or the supervisor dies or stops.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use nix::sys::signal::{SigSet, Signal};
use rustix::process::{WaitOptions, getpid, getppid};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::backend::init::{Init, Start};
use crate::backend::protocol::{Answer, Fault, Request, Setup};
use crate::error::Step;
use crate::host::resolve::Link;
use crate::plan::layout::GeneratedFile;
use crate::process::channel::{Channel, exactly};
use crate::process::supervisor::Supervisor;
use crate::process::{readable, tree};
use crate::sys::signals::Signals;

pub(in crate::backend) const ROLE: &str = "seatbelt";
pub(in crate::backend) const SUPERVISOR_ROLE: &str = "seatbelt-supervisor";

/// What the init is told before the [`Setup`]. It makes the files itself, so that they go when the
/// jail does, also if the launcher is killed.
#[derive(Serialize, Deserialize)]
pub(super) struct Brief {
    pub program: OsString,
    pub profile: String,
    pub parameters: Vec<OsString>,
    /// Where the profile and `files` go.
    pub folder: OsString,
    pub files: Vec<GeneratedFile>,
    pub temp_link: Link,
}

pub(in crate::backend) fn run(launcher: &Channel) -> io::Result<()> {
    // It must outlive the commands, also after a `pkill` that was meant for the launcher.
    SigSet::all().thread_block()?;
    let brief: Brief = launcher.receive()?;
    let (setup, descriptors) = launcher.receive_with::<Setup>()?;
    let [commands] = exactly(descriptors)?;
    tree::adopt_orphans()?;
    let children = Signals::catch(&[Signal::SIGCHLD])?;

    let supervisor = start_supervisor(&brief, &setup, &commands);
    let answer = launcher.send(&supervisor.as_ref().map(drop));
    if let (Ok(supervisor), Ok(())) = (&supervisor, answer) {
        let _ = keep(launcher, supervisor, &children);
    }
    tree::end_all();
    let _ = fs::remove_file(&brief.temp_link.path);
    fs::remove_dir_all(&brief.folder)
}

fn start_supervisor(brief: &Brief, setup: &Setup, commands: &OwnedFd) -> Result<Init, Fault> {
    let profile = write_files(brief).step(|| format!("write to {}", brief.folder.display()))?;
    let Link { path, points_to } = &brief.temp_link;
    symlink(points_to, path).step(|| format!("make {}", path.display()))?;

    let mark = OsString::from(format!("MARK={}", tree::mark(getpid())));
    let parameters = brief.parameters.iter().chain([&mark]).flat_map(|it| ["-D".as_ref(), &**it]);
    let mut arguments: Vec<&OsStr> = parameters.collect();
    arguments.extend(["-f".as_ref(), profile.as_os_str(), &brief.program]);
    let sandbox_exec = Path::new(super::SANDBOX_EXEC);
    let start = Start { arguments: &arguments, ..Start::new(SUPERVISOR_ROLE, sandbox_exec) };
    let mut supervisor = start.spawn().step(|| format!("run {}", sandbox_exec.display()))?;
    supervisor.brief(&profile.as_os_str());
    supervisor.set_up(setup, &[commands.as_fd()]).map_err(|error| match error {
        Error::Setup { cause, .. } => Error::Unenforceable {
            what: format!("the policy with Seatbelt: {cause}"),
            fix: "profiles do not nest, so start vis-jail outside any other sandbox; \
                  `vis-jail render seatbelt` shows the profile"
                .into(),
        },
        other => other,
    })?;
    #[cfg(target_os = "macos")]
    if !tree::marked(getpid()).contains(&supervisor.pid()) {
        // It is serving already, and would not end by itself.
        crate::sys::process::kill(supervisor.pid().as_raw_pid(), libc::SIGKILL);
        return Err(unsupported(
            "the end of the jail's processes: they cannot be told from others",
        ));
    }
    Ok(supervisor)
}

/// Gives the profile's path.
fn write_files(brief: &Brief) -> io::Result<PathBuf> {
    DirBuilder::new().mode(0o700).create(&brief.folder)?;
    for file in &brief.files {
        fs::create_dir_all(file.path.parent().unwrap_or(&file.path))?;
        file.content.write_to(&mut fs::File::create(&file.path)?)?;
    }
    let profile = Path::new(&brief.folder).join("profile.sb");
    fs::write(&profile, &brief.profile).map(|()| profile)
}

/// Returns when the jail has to end.
fn keep(launcher: &Channel, supervisor: &Init, children: &Signals) -> io::Result<()> {
    loop {
        // A stopped supervisor would enforce no timeout.
        while let Some((pid, _)) =
            rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)?
        {
            if pid == supervisor.pid() {
                return Ok(());
            }
        }
        let ready = readable(&[Some(launcher.as_fd()), Some(children.as_fd())], None)?;
        while children.next().is_some() {}
        if ready[0] {
            launcher.receive::<Request>()?;
            launcher.send(&Answer::Err(Fault::Unenforceable {
                what: "a new restriction: a Seatbelt profile cannot change once it applies".into(),
                fix: "set it before the jail starts".into(),
            }))?;
        }
    }
}

pub(in crate::backend) fn run_supervisor(init: &Channel) -> io::Result<()> {
    SigSet::from(Signal::SIGPIPE).thread_block()?;
    let hidden: OsString = init.receive()?;
    let (setup, descriptors) = init.receive_with::<Setup>()?;
    let [_unused, commands] = exactly(descriptors)?;
    if !File::open(hidden).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
        let fault = unsupported("anything: sandbox-exec ran, but a denied file could be opened");
        return init.send(&Answer::Err(fault));
    }
    tree::serve_under(getppid().ok_or(ErrorKind::NotFound)?);
    let supervisor = Supervisor::new(&setup.limits)?;
    init.send(&Answer::Ok(()))?;
    supervisor.serve(commands.into())
}

fn unsupported(what: &str) -> Fault {
    let fix = "this release of macOS is not supported; please report it".into();
    Fault::Unenforceable { what: what.into(), fix }
}
