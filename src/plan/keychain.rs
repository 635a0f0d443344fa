//! `keychain: true` on Linux: a relay of the user's bus that reaches the Secret Service alone.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::private::PrivateFolders;
use super::survey::Survey;
use crate::host::resolve;
use crate::policy::Sourced;
use crate::policy::files::rules::Supply;
use crate::state::unique_name;

const INSIDE: &str = "/run/vis-jail/bus";
const PROGRAM: &str = "xdg-dbus-proxy";

pub(super) struct Relay {
    program: PathBuf,
    bus: OsString,
    socket: PathBuf,
    running: Option<Child>,
}

impl Relay {
    pub(super) fn plan(
        survey: &mut Survey,
        folders: &PrivateFolders,
        search_path: &[PathBuf],
    ) -> Option<Self> {
        let (launcher, keychain) = (&survey.policy.launcher, &survey.policy.files.keychain);
        if !keychain.value || cfg!(not(target_os = "linux")) {
            return None;
        }
        let usual_bus = launcher
            .variable("XDG_RUNTIME_DIR")
            .map(|it| Path::new(it).join("bus"))
            .filter(|it| it.exists());
        let usual_bus = usual_bus.map(|path| format!("unix:path={}", path.display()).into());
        let bus = launcher.variable("DBUS_SESSION_BUS_ADDRESS").map(OsString::from).or(usual_bus);
        let folders_to_try =
            [Path::new("/usr/bin")].into_iter().chain(search_path.iter().map(PathBuf::as_path));
        let mut programs = folders_to_try.map(|folder| resolve::follow(&folder.join(PROGRAM)));
        let program = programs.find(|it| it.is_file() && !survey.ground.touches(it));
        let (Some(bus), Some(program)) = (bus, &program) else {
            let problem = if program.is_none() {
                "install xdg-dbus-proxy"
            } else {
                "there is no session bus"
            };
            survey
                .observer
                .warn(format!("running without the keychain ({}): {problem}", keychain.origin));
            return None;
        };

        let socket = folders.project.join(unique_name("bus"));
        let inside =
            resolve::Trail { real: INSIDE.into(), links: Vec::new(), kind: None, blocked_at: None };
        survey.grant(
            &inside,
            Supply::Socket(socket.clone()),
            Sourced::new("the keychain", keychain.origin.clone()),
        );
        survey.set_variable("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={INSIDE}"));
        Some(Self { program: program.real.clone(), bus, socket, running: None })
    }

    /// The relay writes one byte when it listens, and ends when that pipe closes. So it also ends
    /// with a launcher that is killed.
    pub(super) fn start(&mut self) -> io::Result<()> {
        let (folder, name) =
            self.socket.parent().zip(self.socket.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let mut relay = Command::new(&self.program);
        // A relative name keeps the socket's path under the kernel's 108 bytes.
        relay
            .env_clear()
            .current_dir(folder)
            .process_group(0)
            .arg("--fd=1")
            .arg(&self.bus)
            .arg(name);
        relay.args(["--filter", "--talk=org.freedesktop.secrets"]);
        let relay = self.running.insert(
            relay.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?,
        );
        let ready = relay.stdout.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let patience = Timespec { tv_sec: 10, tv_nsec: 0 };
        if rustix::io::retry_on_intr(|| {
            rustix::event::poll(&mut [PollFd::new(&*ready, PollFlags::IN)], Some(&patience))
        })? == 0
        {
            return Err(io::ErrorKind::TimedOut.into());
        }
        ready.read_exact(&mut [0])
    }

    pub(super) fn socket(&self) -> &Path {
        &self.socket
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Some(mut relay) = self.running.take() {
            drop(relay.kill().and_then(|()| relay.wait()));
            drop(std::fs::remove_file(&self.socket));
        }
    }
}
