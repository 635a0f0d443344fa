//! macOS: the plan as a deny-by-default Seatbelt profile.
//!
//! Nothing here depends on the operating system, so Linux renders the same profile and tests it.

mod expression;
mod files;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
pub(super) mod init;
mod network;
mod patterns;
mod sbpl;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::init::Brief;
use self::sbpl::{Filter, Profile};
use super::init::{Init, Start};
use super::protocol::Setup;
use crate::Error;
use crate::egress::{self, Egress, HostProxy};
use crate::error::Step;
use crate::host::resolve::Link;
use crate::plan::Plan;
use crate::plan::layout::{GeneratedFile, Layout};
use crate::plan::relocate::{Relocation, redirect};
use crate::policy::Policy;
use crate::policy::environment::{Variables, set_variable};
use crate::policy::files::rules::FileRules;
use crate::process::protocol::ProcessLimits;
use crate::state::unique_name;
use crate::text::shell_word;

macro_rules! fragment {
    ($name:literal) => {
        include_str!(concat!("../../../profiles/seatbelt/", $name))
    };
}

#[cfg(not(all(test, target_os = "linux")))]
const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
/// The rig's stand-in, as the sealed tests see it.
#[cfg(all(test, target_os = "linux"))]
const SANDBOX_EXEC: &str = "/var/tmp/rig/checkout/tests/rig/sandbox-exec";
const SSH_CONFIG: &str = "/run/vis-jail/ssh_config";
/// Of paths and expressions. They are arguments of `sandbox-exec`, and macOS takes 1 MiB of those.
const MOST_BYTES: usize = 512 << 10;

/// A jail that is about to start.
pub(crate) struct Seatbelt {
    relocation: Relocation,
    places: Places,
    /// This jail's own folder in vis-jail's state.
    folder: PathBuf,
}

/// The real paths that a jail has besides its grants.
struct Places {
    /// The temp folder, and the home unless the host's is granted.
    private: Vec<PathBuf>,
    /// Leads to the temp folder, whose own path leaves no room for a socket's name.
    temp_link: PathBuf,
    /// Holds the certificate bundle.
    supplied: PathBuf,
    program: PathBuf,
    keychains: Vec<PathBuf>,
}

/// The profile as text. The proxy's port and the jail's own names differ in each run.
pub(super) fn render(policy: &Policy, mut plan: Plan) -> Result<String, Error> {
    let jail = Seatbelt::named("vis-jail-RUN", policy, &mut plan, &super::own_program()?)?;
    let profile = profile(policy, &plan.rules, &plan.layout, &jail.places, egress::PROXY.port())?;
    Ok(profile.to_text().replacen("(param \"MARK\")", "\"vis-jail.RUN\"", 1))
}

impl Seatbelt {
    /// The library's own tests also run it on Linux.
    pub(crate) const CAN_START: bool = cfg!(any(target_os = "macos", test));

    /// Adapts the plan's variables. It creates nothing.
    pub(crate) fn new(policy: &Policy, plan: &mut Plan, program: &Path) -> Result<Self, Error> {
        Self::named(&unique_name("vis-jail"), policy, plan, program)
    }

    fn named(name: &str, policy: &Policy, plan: &mut Plan, program: &Path) -> Result<Self, Error> {
        let real = |path: &Path| path.canonicalize().step(|| format!("find {}", path.display()));
        let (program, temp_link) = (real(program)?, real("/tmp".as_ref())?.join(name));
        let mut keychains = Vec::new();
        if policy.files.keychain.value {
            let home = real(&policy.launcher.home)?;
            keychains = vec!["/Library/Keychains".into(), home.join("Library/Keychains")];
        }

        let content = fragment!("ssh_config").into();
        plan.layout.generated.push(GeneratedFile { path: SSH_CONFIG.into(), content });
        let relocation = plan.relocate(&keychains);
        plan.variables.clone_from(&relocation.variables);
        let ssh = format!("ssh -F {}", shell_word(plan.relocated(SSH_CONFIG.as_ref())));
        let variables: [(_, OsString); 5] = [
            ("TMPDIR", temp_link.clone().into()),
            // zsh's here-documents and the cache of Apple's developer tools do not follow TMPDIR.
            ("TMPPREFIX", temp_link.join("zsh").into()),
            ("xcrun_db", temp_link.join("xcrun_db").into()),
            ("GIT_SSH_COMMAND", ssh.into()),
            ("VIS_JAIL_PROGRAM", program.clone().into()),
        ];
        for (name, value) in variables {
            set_variable(&mut plan.variables, name, value);
        }

        let private = [&relocation.temp].into_iter().chain(&relocation.home).cloned().collect();
        let folder = relocation.temp.with_file_name(name);
        let supplied = folder.join("supplied");
        let places = Places { private, temp_link, supplied, program, keychains };
        Ok(Self { relocation, places, folder })
    }

    /// Gives the jail's init, its proxy, and the variables that the proxy needs set.
    pub(crate) fn start(
        self,
        policy: &Policy,
        plan: &Plan,
        mut egress: Egress,
        limits: ProcessLimits,
    ) -> Result<(Init, HostProxy, Variables), Error> {
        let Self { relocation, places, folder } = self;
        relocation.furnish()?;
        let proxy = egress.serve_on_host().step(|| "start the proxy")?;
        let mut variables = egress.variables();
        // A file that no variable names would only be found in place of the host's.
        let files = egress.take_files().into_iter().filter_map(|file| {
            let path = places.supplied.join(file.path.file_name()?);
            redirect(&mut variables, &file.path, &path).then_some(GeneratedFile { path, ..file })
        });
        let files = files.collect();
        let profile = profile(policy, &plan.rules, &plan.layout, &places, proxy.port())?;
        let (profile, parameters) = profile.with_parameters();

        let start = Start::new(init::ROLE, &places.program);
        let mut init = start.spawn().step(|| "start the init")?;
        init.brief(&Brief {
            program: places.program.into(),
            profile,
            parameters,
            folder: folder.into(),
            files,
            temp_link: Link { path: places.temp_link, points_to: relocation.temp },
        });
        // With no user namespace, that limit would count all of the user's processes.
        let limits = ProcessLimits { tasks: None, ..limits };
        init.set_up(&Setup { limits, ..Setup::default() }, &[])?;
        Ok((init, proxy, variables))
    }
}

fn profile(
    policy: &Policy,
    rules: &FileRules,
    layout: &Layout,
    places: &Places,
    proxy: u16,
) -> Result<Profile, Error> {
    let mut profile = Profile::default();
    profile.fragment(fragment!("base.sb"));
    profile.fragment(fragment!("processes.sb"));
    profile.fragment(fragment!("services.sb"));
    profile.fragment(fragment!("devices.sb"));
    let (files, network) = (&policy.files, &policy.network);
    if files.keychain.value || !network.restricts_hosts() {
        profile.fragment(fragment!("certificates.sb"));
    }
    if files.keychain.value {
        profile.fragment(fragment!("keychain.sb"));
    }
    profile.heading("; mach_services.");
    let services = files.mach_services.iter().map(|name| Filter::of("global-name", &name.value));
    profile.allow("mach-lookup", services);

    files::add(&mut profile, rules, layout, places)?;
    network::add_sockets(&mut profile, rules, places);
    network::add_ports(&mut profile, network, proxy);
    if profile.size() > MOST_BYTES { Err(too_large()) } else { Ok(profile) }
}

fn too_large() -> Error {
    Error::Unenforceable {
        what: format!(
            "a Seatbelt profile with over {} KiB of paths and patterns",
            MOST_BYTES >> 10
        ),
        fix: "deny whole folders instead of the files in them, or use fewer `!` exceptions".into(),
    }
}
