//! Linux with no namespaces and no capabilities: Landlock, seccomp and a broker.
//!
//! Landlock lets commands read what is granted, and change nothing. Seccomp holds each call that
//! would change a file, make a connection or touch another process, and the broker performs the
//! permitted ones. This file is the launcher's part: what is refused, and what the init is told.

mod broker;
mod caller;
mod calls;
mod files;
mod heir;
pub(in crate::backend) mod init;
mod ipc;
mod liaison;
mod processes;
mod quarters;
mod reads;
mod sockets;
mod tools;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub(crate) use self::liaison::Liaison;
use self::quarters::Furnishing;
use crate::Error;
use crate::backend::Moved;
use crate::backend::init::{Init, Start};
use crate::backend::protocol::Setup;
use crate::error::Step;
use crate::plan::Plan;
use crate::plan::guards::Response;
use crate::plan::layout::{Cover, CoverKind, GeneratedFile, Grant, GrantKind, Layout};
use crate::plan::relocate::{Relocation, redirect};
use crate::policy::files::denies::Denial;
use crate::process::channel::Channel;

pub(in crate::backend) const ROLE: &str = "landlock";

const GIVE_NAMESPACES: &str = "let vis-jail use namespaces: `vis-jail doctor` shows how";

/// What only this init needs to know. It comes before the setup.
#[derive(Serialize, Deserialize)]
struct Brief {
    quarters: Furnishing,
    /// The first command is likely to want a terminal.
    has_terminal: bool,
}

pub(in crate::backend) fn start(program: &Path) -> Result<Init, Error> {
    Start::new(ROLE, program).spawn().step(|| "start the init")
}

/// Forks the init, which saves loading the program again. The caller has one thread, and has
/// read nothing but its arguments and environment, which the init erases.
pub(in crate::backend) fn fork() -> std::io::Result<Init> {
    let (near, far) = Channel::pair()?;
    if let Some(pid) = crate::sys::process::fork()? {
        return Init::new(pid, near, None).map(Init::apart);
    }
    drop(near);
    let far = far.into();
    let apart = || rustix::process::setsid().and_then(|_| rustix::process::chdir("/"));
    if crate::sys::entry::forget_launcher(&far).is_ok() && apart().is_ok() {
        init::run(far.into());
    }
    crate::sys::process::exit_now(0)
}

/// Turns the setup into one for a jail that sees the host's own paths, or refuses it.
pub(in crate::backend) fn adapt(
    init: &mut Init,
    plan: &Plan,
    supplied: &[GeneratedFile],
    setup: &mut Setup,
) -> Result<Moved, Error> {
    let covers = covers(plan, &setup.layout);
    refuse_hidden_in_writable(plan, &covers)?;
    let relocation = plan.relocate(&[]);
    relocation.furnish()?;

    let mut grants = std::mem::take(&mut setup.layout.grants);
    grants.retain(|grant| grant.kind != GrantKind::Private);
    let private = [&relocation.temp].into_iter().chain(&relocation.home);
    grants.extend(private.map(|folder| Grant::in_place(folder, GrantKind::Private)));
    let ungranted = plan.harmless_cargo_settings().into_iter();
    let ungranted = ungranted.filter(|file| !grants.iter().any(|it| file.starts_with(&it.source)));
    let ungranted: Vec<_> = ungranted.map(|it| Grant::in_place(&it, GrantKind::ReadOnly)).collect();
    grants.extend(ungranted);
    grants.sort_by(|a, b| a.target.cmp(&b.target));
    setup.layout = Layout { grants, covers, ..Layout::default() };
    // With no user namespace, that limit counts all of the user's threads.
    setup.limits.tasks =
        setup.limits.tasks.and_then(|most| Some(most.saturating_add(threads_now()?)));

    let mut quarters = Furnishing::new(&relocation.temp, &setup.layout.grants, supplied);
    let for_tools = tools::accommodate(&mut quarters, relocation.home.as_deref(), supplied);
    let mut moved = moved(plan, relocation, &quarters, supplied);
    moved.variables.extend(for_tools);
    let has_terminal = std::io::stdin().is_terminal() || std::io::stdout().is_terminal();
    init.shared_memory = Some(quarters.shared_memory());
    init.brief(&Brief { quarters, has_terminal });
    Ok(moved)
}

/// The layout's covers, and those that mounts could not make: of paths that are still absent, and
/// of the host's folders that a private one would have been mounted over.
fn covers(plan: &Plan, layout: &Layout) -> Vec<Cover> {
    let guarded = plan.guards.kept.iter().map(|(path, guard)| Cover {
        path: path.clone(),
        kind: if let Response::Cover(kind) = guard.response { kind } else { CoverKind::ReadOnly },
    });
    let shadowed = layout.grants.iter().filter(|grant| {
        let around = grant.target.parent().and_then(|it| plan.rules.granted(it));
        grant.kind == GrantKind::Private && around.is_some()
    });
    let shadowed =
        shadowed.map(|grant| Cover { path: grant.target.clone(), kind: CoverKind::Hidden });
    layout.covers.iter().cloned().chain(guarded).chain(shadowed).collect()
}

/// Reads do not go to the broker, and one rule must let commands read whatever they make.
fn refuse_hidden_in_writable(plan: &Plan, covers: &[Cover]) -> Result<(), Error> {
    let (rules, denies) = (&plan.rules, &plan.rules.denies);
    let refuse = |what: String, instead: &str| {
        let what =
            format!("{what} with no namespaces: Landlock cannot hide a file in a writable folder");
        Err(Error::Unenforceable { what, fix: format!("{instead}, or {GIVE_NAMESPACES}") })
    };
    for root in rules.grants.keys().filter(|root| rules.is_writable_ground(root)) {
        let pending = denies.pending(&denies.follow(denies.start(), root, true).next);
        if let Some(rule) =
            pending.map(|it| &denies.rules[it]).filter(|it| it.denial == Denial::Read)
        {
            let (key, pattern) = (rule.key, &rule.pattern);
            let what =
                format!("{key} \"{}\" ({}) in {}", pattern.value, pattern.origin, root.display());
            return refuse(
                what,
                "move those files out of the folder and remove the pattern, or make the folder read-only",
            );
        }
    }
    let hidden =
        covers.iter().filter(|it| it.kind == CoverKind::Hidden && !reads::is_socket(&it.path));
    for Cover { path, .. } in hidden {
        let around = path.ancestors().skip(1).find(|it| rules.is_writable_ground(it));
        if let Some((root, _)) = around.and_then(|it| rules.grant_over(it)) {
            let what = format!("the deny on reading {}", path.display());
            return refuse(
                what,
                &format!("grant only the parts of {} that are needed", root.display()),
            );
        }
    }
    Ok(())
}

fn moved(
    plan: &Plan,
    relocation: Relocation,
    quarters: &Furnishing,
    supplied: &[GeneratedFile],
) -> Moved {
    let Relocation { mut variables, home, .. } = relocation;
    variables.retain(|(name, _)| name != "TMPDIR");
    for relay in &quarters.relays {
        redirect(&mut variables, &relay.points_to, &relay.path);
    }
    let temp = quarters.temp_link();
    // zsh keeps its here-documents where the second says.
    variables.extend([
        ("TMPDIR".into(), temp.clone().into()),
        ("TMPPREFIX".into(), temp.join("zsh").into()),
    ]);
    let files =
        supplied.iter().filter_map(|it| Some((it.path.clone(), quarters.place_of(&it.path)?)));
    let files: Vec<_> = files.collect();

    // The JVM reads none of the variables, and has only this one for its own settings.
    let mut java = Vec::new();
    if plan.is_on_path("java") {
        let store = files
            .iter()
            .find(|(usual, _)| {
                usual.file_name().is_some_and(|it| it.as_encoded_bytes().ends_with(b"cacerts"))
            })
            .map(|(_, it)| it.clone());
        let settings = [
            ("java.io.tmpdir", Some(temp)),
            ("user.home", home),
            ("javax.net.ssl.trustStore", store),
        ];
        java.extend(settings.into_iter().filter_map(|(name, path)| {
            let mut option = OsString::from(format!("-D{name}=\""));
            option.extend([path?.as_os_str(), "\"".as_ref()]);
            Some(option)
        }));
    }
    Moved { variables, files, java_options: java.join(" ".as_ref()) }
}

fn threads_now() -> Option<u64> {
    let load = std::fs::read_to_string("/proc/loadavg").ok()?;
    load.split([' ', '/']).nth(4)?.parse().ok()
}

impl Grant {
    fn in_place(path: &Path, kind: GrantKind) -> Self {
        Self { source: path.into(), target: path.into(), kind }
    }
}
