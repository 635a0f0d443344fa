//! The ways to enforce a plan. A backend decides nothing: it enforces all of the plan, or fails.

mod bwrap_arguments;
mod differences;
mod init;
pub(crate) mod kernel;
#[cfg(target_os = "linux")]
mod linux;
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod moved;
pub(crate) mod protocol;
pub(crate) mod seatbelt;
mod unconfined;

use std::ffi::OsStr;
use std::fmt;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub(crate) use self::init::Init;
use self::init::Start;
#[cfg(target_os = "linux")]
pub(crate) use self::linux::landlock::Liaison;
pub(crate) use self::moved::Moved;
use self::protocol::Setup;
pub(crate) use self::seatbelt::Seatbelt;
use crate::Error;
use crate::error::Step;
use crate::events::Observer;
use crate::plan::Plan;
use crate::plan::layout::GeneratedFile;
use crate::policy::Policy;

/// Where a jail that bubblewrap builds buries the mounts that covers are made from.
const VAULT: &str = "/dev/.vault";

/// A way to confine commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Backend {
    /// Linux namespaces, Landlock and seccomp. It needs nothing installed.
    Namespaces,
    /// The same, with the namespaces made by bubblewrap.
    Bwrap,
    /// Landlock and seccomp alone, for Linux hosts that forbid namespaces.
    Landlock,
    /// The sandbox of macOS.
    Seatbelt,
}

impl Backend {
    /// Every backend, in the order in which they are tried.
    pub const ALL: &[Self] = &[Self::Namespaces, Self::Bwrap, Self::Landlock, Self::Seatbelt];

    /// The name that `--backend` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Bwrap => "bwrap",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
        }
    }

    /// Whether this operating system could have the backend at all.
    pub fn is_native(self) -> bool {
        std::env::consts::OS == if self == Self::Seatbelt { "macos" } else { "linux" }
    }

    /// Whether it can run a jail on a [draft](crate::draft).
    pub fn keeps_drafts(self) -> bool {
        self.has_namespaces()
    }

    pub(crate) fn has_namespaces(self) -> bool {
        matches!(self, Self::Namespaces | Self::Bwrap)
    }

    /// What the backend would be given for this policy, as text. It works on any system.
    ///
    /// The namespaces backend does what the bubblewrap arguments say, so it renders as those.
    pub fn render(self, policy: &Policy) -> Result<String, Error> {
        let plan = Plan::new(policy, &Observer::default())?;
        if self == Self::Seatbelt {
            return seatbelt::render(policy, plan);
        }
        let everything = bwrap_arguments::Share::Everything;
        Ok(bwrap_arguments::render(&plan.layout, everything).to_text())
    }

    /// Starts the backend's init, if it can start before there is a plan.
    pub(crate) fn start_early(self, program: &Path) -> Option<Result<Init, Error>> {
        match self {
            #[cfg(target_os = "linux")]
            Self::Namespaces => Some(linux::namespaces::start(program)),
            #[cfg(target_os = "linux")]
            Self::Landlock => Some(linux::landlock::start(program)),
            _ => None,
        }
    }

    pub(crate) fn build(self, job: Job<'_>) -> Result<Built, Error> {
        let Job { early, program, plan, supplied, mut setup, streams, ends_launcher } = job;
        #[cfg(target_os = "linux")]
        if self.has_namespaces() {
            linux::host_sockets::cover(&mut setup.layout).step(|| "list the host's sockets")?;
        }
        let mut init = match (self, early.or_else(|| self.start_early(program))) {
            (_, Some(init)) => init?,
            #[cfg(target_os = "linux")]
            (Self::Bwrap, None) => {
                setup.processors = protocol::Processors::of_caller();
                let mut init = linux::bwrap::build(program, plan, &setup, streams)?;
                init.ends_launcher = ends_launcher;
                let doorway = Some(init.doorway()?);
                return Ok(Built { backend: self, init, doorway, moved: None });
            }
            _ => {
                return Err(Error::Unenforceable {
                    what: format!("a jail with the {self} backend on this operating system"),
                    fix: "leave --backend out".into(),
                });
            }
        };
        let moved = match self {
            #[cfg(target_os = "linux")]
            Self::Landlock => Some(linux::landlock::adapt(&mut init, plan, supplied, &mut setup)?),
            _ => None,
        };
        #[cfg(target_os = "linux")]
        {
            setup.processors = protocol::Processors::of_caller();
            setup.processors.bring_here(init.pid());
        }
        init.ends_launcher = ends_launcher;
        let answer = init.set_up(&setup, streams)?;
        let doorway = match self {
            // The next backend would do no better with the rest, so the command need not wait.
            Self::Namespaces if ends_launcher && setup.layout.draft.is_none() => None,
            Self::Namespaces => Some(init.doorway()?),
            _ => Some(answer),
        };
        Ok(Built { backend: self, init, doorway, moved })
    }
}

/// Those of the backends that keep drafts. Any other would write through.
pub(crate) fn for_drafts(mut backends: Vec<Backend>) -> Result<Vec<Backend>, Error> {
    let first = backends[0];
    backends.retain(|backend| backend.keeps_drafts());
    Some(backends).filter(|left| !left.is_empty()).ok_or_else(|| Error::Unenforceable {
        what: format!("a draft with the {first} backend, which has no overlayfs"),
        fix: "use the namespaces or the bwrap backend, on Linux".into(),
    })
}

/// What a backend is asked to build.
pub(crate) struct Job<'a> {
    pub early: Option<Result<Init, Error>>,
    /// The program that becomes the init.
    pub program: &'a Path,
    pub plan: &'a Plan,
    /// The proxy's files, at their usual paths. The setup has them as mounts.
    pub supplied: &'a [GeneratedFile],
    pub setup: Setup,
    /// Files that commands may open again as `/dev/stdout` and the like.
    pub streams: &'a [BorrowedFd<'a>],
    /// This process exits as soon as the jail has ended.
    pub ends_launcher: bool,
}

/// A jail that has no command yet.
pub(crate) struct Built {
    pub backend: Backend,
    pub init: Init,
    /// The descriptors that its traffic arrives on, unless [`Init::doorway`] is still to give
    /// them. An error from that means that no command has started.
    pub doorway: Option<Vec<OwnedFd>>,
    pub moved: Option<Moved>,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Backend {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.iter().find(|backend| backend.name() == name);
        found.copied().ok_or_else(|| format!("there is no backend called {name:?}"))
    }
}

pub(crate) fn start_unconfined(program: &Path, setup: &Setup) -> Result<Init, Error> {
    let mut init = Start::new(unconfined::ROLE, program).spawn().step(|| "start the init")?;
    init.set_up(setup, &[])?;
    Ok(init)
}

/// Forks an init from a process that has one thread and has read nothing yet. With no backend
/// given, it is the first that can be forked.
pub(crate) fn head_start(backend: Option<Backend>) -> Option<(Backend, Init)> {
    let mut wanted = Backend::ALL.iter().filter(|it| backend.is_none_or(|one| one == **it));
    wanted.find_map(|&backend| match backend {
        #[cfg(target_os = "linux")]
        Backend::Namespaces => Some((backend, linux::namespaces::fork().ok()?)),
        #[cfg(target_os = "linux")]
        Backend::Landlock => Some((backend, linux::landlock::fork().ok()?)),
        _ => None,
    })
}

/// This process's own program, if starting it again makes an init.
pub(crate) fn own_program() -> Result<PathBuf, Error> {
    if !crate::sys::entry::is_in_main_program() {
        return Err(Error::Unenforceable {
            what: "a jail from a shared library, whose program cannot become the jail's init"
                .into(),
            fix: "give `JailBuilder::init_program` the path of the `vis-jail` command".into(),
        });
    }
    if cfg!(target_os = "linux") {
        return Ok("/proc/self/exe".into());
    }
    std::env::current_exe().step(|| "find this program")
}

/// Runs in place of `main`, in a process that was started as an init.
pub(crate) fn become_init(role: &OsStr, launcher: OwnedFd) -> ! {
    let launcher = launcher.into();
    match role.to_str().unwrap_or_default() {
        unconfined::ROLE => drop(unconfined::run_init(&launcher)),
        seatbelt::init::ROLE => drop(seatbelt::init::run(&launcher)),
        seatbelt::init::SUPERVISOR_ROLE => drop(seatbelt::init::run_supervisor(&launcher)),
        #[cfg(target_os = "linux")]
        linux::namespaces::ROLE => linux::init::run(linux::init::Builder::Init, launcher),
        #[cfg(target_os = "linux")]
        linux::bwrap::ROLE => linux::init::run(linux::init::Builder::Bubblewrap, launcher),
        #[cfg(target_os = "linux")]
        linux::landlock::ROLE => linux::landlock::init::run(launcher),
        _ => {}
    }
    crate::sys::process::exit_now(0)
}
