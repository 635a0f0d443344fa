//! A policy resolved against this host: real paths, matches and toolchains.

#[cfg(target_os = "linux")]
mod account;
#[cfg(target_os = "linux")]
mod cargo_settings;
pub(crate) mod content;
mod covers;
mod deny_lists;
pub(crate) mod draft;
mod furnish;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
pub(crate) mod git;
pub(crate) mod guards;
mod hard_links;
mod keychain;
pub(crate) mod layout;
mod private;
pub mod profiles;
pub(crate) mod relocate;
mod roots;
mod scan;
mod survey;
mod system;
mod verdict;
mod watch;

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use crate::host::ground::forget_writable;
pub use private::clean;
pub use verdict::{Action, Verdict, why};
pub(crate) use watch::{Enforcer, Watch};

use crate::error::{Error, Step};
use crate::events::Observer;
use crate::host::ground::Ground;
use crate::host::resolve::Link;
use crate::policy::Policy;
use crate::policy::files::Access;
use crate::policy::files::denies::Denial;
use crate::policy::files::rules::{Cause, FileRules, Supply};
use crate::state::replace_file;
use covers::Wanted;
use guards::{Guard, Guards, Response, Sources};
use keychain::Relay;
use layout::{CoverKind, GeneratedFile, Grant, GrantKind, Layout};
use private::PrivateFolders;
use survey::Survey;

/// What one jail is given on this host.
pub(crate) struct Plan {
    pub layout: Layout,
    /// What profiles pass or set, and what the private folders and the keychain need.
    pub variables: Vec<(OsString, OsString)>,
    /// The grants and patterns that the layout comes from, for backends that take them as they are.
    pub rules: FileRules,
    /// Every single path that is protected or hidden, absent ones too.
    pub guards: Guards,
    sources: Sources,
    ground: Ground,
    folders: PrivateFolders,
    /// The granted paths that are not folders.
    files: HashSet<PathBuf>,
    start_dir: PathBuf,
    workspace: Option<PathBuf>,
    vis: PathBuf,
    search_path: Vec<PathBuf>,
    index: Vec<u8>,
    index_is_new: bool,
    folders_searched: usize,
    began: SystemTime,
    relay: Option<Relay>,
    locks: Vec<File>,
}

impl Plan {
    /// Only looks: it creates nothing and runs nothing.
    pub(crate) fn new(policy: &Policy, observer: &Observer) -> Result<Self, Error> {
        let began = SystemTime::now();
        let launcher = &policy.launcher;
        let search_path =
            std::env::split_paths(launcher.variable("PATH").unwrap_or("/usr/bin:/bin".as_ref()));
        let as_written: Vec<_> = search_path.collect();
        let search_path: Vec<_> = as_written.iter().map(|it| launcher.start_dir.join(it)).collect();
        let workspace = policy.workspace().map(Path::to_owned);

        // What the user named comes first, since it decides which ground is hostile to the rest.
        let mut survey = Survey::new(policy, observer);
        let folders = PrivateFolders::of(policy, &survey.state.real);
        deny_lists::gather(&mut survey)?;
        system::grant(&mut survey);
        roots::grant_private_folders(&mut survey, &folders);
        let mut pinned = roots::grant_roots(&mut survey);
        if let Some(workspace) = &workspace {
            git::grant_git_dirs(&mut survey, workspace);
        }
        pinned.extend(roots::guard_own_folders(&mut survey, &folders));
        roots::grant_sockets_and_devices(&mut survey);
        roots::settle_temp_variable(&mut survey);
        let relay = Relay::plan(&mut survey, &folders, &search_path);
        let global_git = git::global::grant(&mut survey)?;
        profiles::grant(&mut survey, &as_written);
        drop_needless_grants(&mut survey.rules);

        system::hide_secrets(&mut survey);
        #[cfg(target_os = "linux")]
        account::supply(&mut survey);
        deny_lists::hide_programs(&mut survey, &search_path);
        let mut found = scan::Outcome::default();
        let mut index = Vec::new();
        if !survey.rules.denies.rules.is_empty() {
            index = std::fs::read(scan::index::location(&folders.project, &survey.rules.denies))
                .unwrap_or_default();
            found = scan::Scan::new(&survey.rules, &index, None).everywhere();
        }
        found
            .limits
            .into_iter()
            .for_each(|(path, it)| survey.rules.limit(path, it.denial, it.cause));
        found
            .aliases
            .into_iter()
            .for_each(|(path, at)| survey.rules.aliases.entry(path).or_default().push(at));
        restrict_grants(&mut survey);
        deny_lists::require_readable_lists(&mut survey)?;

        let sources = Sources::new(&mut survey, global_git, pinned);
        let mut guards = sources.guards(&mut survey.resolver, &survey.rules)?;
        hard_links::protect_other_names(&mut guards, &survey.rules);
        git::submodule_config::supply(&mut survey, &guards);
        unite(&mut guards, &mut survey.rules);
        let mut wanted = found.wanted;
        let is_mounted = |path: &Path| {
            survey.rules.grants.get(path).is_some_and(|it| it.access() == Some(Access::ReadOnly))
        };
        wanted.extend(
            guards
                .kept
                .iter()
                .filter(|(path, _)| !is_mounted(path))
                .filter_map(|(path, guard)| guard.wanted(path)),
        );
        // It may not exist until `prepare`.
        wanted.push(Wanted::new(survey.state.real.clone(), CoverKind::Hidden));

        Ok(Self {
            layout: lay_out(&survey, wanted),
            variables: survey.variables,
            rules: survey.rules,
            guards,
            sources,
            ground: survey.ground,
            folders,
            files: survey.files,
            start_dir: launcher.start_dir.clone(),
            workspace,
            vis: survey.vis.real,
            search_path,
            index_is_new: found.index.is_some(),
            index: found.index.unwrap_or(index),
            folders_searched: found.folders,
            began,
            relay,
            locks: Vec::new(),
        })
    }

    /// Makes and locks the private folders, and starts the keychain's relay. Both last as long
    /// as the plan does.
    pub(crate) fn prepare(&mut self, observer: &Observer) -> Result<(), Error> {
        self.locks = self.folders.lock()?;
        let writable =
            self.rules.grants.iter().filter(|(root, _)| self.rules.is_writable_ground(root));
        let writable =
            writable.map(|(root, grant)| (root.as_path(), grant.label.value == git::GIT_DIRECTORY));
        self.ground.remember(writable).step(|| "record the writable folders")?;
        if self.rules.grants.contains_key(&self.vis) && !self.vis.exists() {
            // Otherwise the jail could make it, and a global policy in it.
            std::fs::create_dir_all(&self.vis).step(|| format!("make {}", self.vis.display()))?;
        }
        if self.index_is_new {
            // Without it the next launch is slower, and no less safe.
            drop(replace_file(
                &scan::index::location(&self.folders.project, &self.rules.denies),
                &self.index,
            ));
        }
        // A launcher that was killed may have left one in place.
        let existing = self.guards.kept.iter().filter(|(_, it)| it.stamp.is_some());
        for (path, guard) in existing.filter(|(_, it)| it.response == Response::MoveAside) {
            watch::move_aside(path, guard, self, observer)
                .step(|| format!("move {} aside", path.display()))?;
        }
        if let Some(relay) = &mut self.relay
            && let Err(error) = relay.start()
        {
            observer.warn(format!(
                "running without the keychain: xdg-dbus-proxy did not start: {error}"
            ));
            self.layout.grants.retain(|grant| grant.source != relay.socket());
        }
        self.furnish(&self.layout)
    }

    /// Makes the mount points in a layout's private folders, which may be a draft's.
    pub(crate) fn furnish(&self, layout: &Layout) -> Result<(), Error> {
        furnish::furnish(layout, |path| !self.files.contains(path))
    }
}

/// A grant inside one of the same kind would only cost a mount, and make renames across it fail.
fn drop_needless_grants(rules: &mut FileRules) {
    let repeats = |path: &Path, supply| {
        path.parent()
            .and_then(|it| rules.grant_over(it))
            .is_some_and(|(_, around)| around.what == supply)
    };
    let needless = rules.grants.iter().filter(|(path, grant)| {
        matches!(grant.what, Supply::Host(_)) && repeats(path, grant.what.clone())
    });
    for path in needless.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
        rules.grants.remove(&path);
    }
}

/// A deny beats every grant, so a grant that lies under one is weakened or dropped.
fn restrict_grants(survey: &mut Survey) {
    let rules = &mut survey.rules;
    let of_the_host = rules.grants.iter().filter(|(_, grant)| grant.access().is_some());
    let restricted = of_the_host.filter_map(|(path, _)| {
        Some((path.clone(), rules.restriction(path, !survey.files.contains(path))?.access))
    });
    for (path, access) in restricted.collect::<Vec<_>>() {
        match rules.grants.get_mut(&path).map(|grant| &mut grant.what) {
            Some(Supply::Host(granted)) if access.is_some() => *granted = Access::ReadOnly,
            _ => drop(rules.grants.remove(&path)),
        }
    }
}

/// Makes each protection a limit, which `why` reads, and each limit a guard, which the watcher keeps.
fn unite(guards: &mut Guards, rules: &mut FileRules) {
    let limits = rules.limits.iter().map(|(path, limit)| (path, limit.denial));
    let limits = limits.filter(|(path, denial)| rules.granted(path) > denial.leaves());
    for (path, denial) in limits {
        guards.strengthen(path, Guard::for_limit(path, denial));
    }
    for (path, guard) in
        guards.kept.iter().filter(|(_, it)| it.response != Response::Cover(CoverKind::Pinned))
    {
        let cause = Cause::Protected { what: guard.what, lifted_by: guard.lifted_by.clone() };
        rules.limit(path.clone(), Denial::Write, cause);
    }
    // The mount of a read-only root falls off, like any other, when the host replaces the root.
    for (path, grant) in &rules.grants {
        if grant.what == Supply::Host(Access::ReadOnly)
            && path.parent().is_some_and(|it| rules.is_writable_ground(it))
        {
            guards.strengthen(path, Guard::for_limit(path, Denial::Write));
        }
    }
}

fn lay_out(survey: &Survey, wanted: Vec<Wanted>) -> Layout {
    let rules = &survey.rules;
    let grants = rules.grants.iter().map(|(target, grant)| {
        let (source, kind) = match &grant.what {
            Supply::Host(Access::ReadOnly) => (target, GrantKind::ReadOnly),
            Supply::Host(Access::ReadWrite) => (target, GrantKind::ReadWrite),
            Supply::Device => (target, GrantKind::Device),
            Supply::Socket(source) => (source, GrantKind::Socket),
            Supply::Private(source) => (source, GrantKind::Private),
        };
        Grant { source: source.clone(), target: target.clone(), kind }
    });
    let links = survey
        .links
        .iter()
        .filter(|(path, _)| rules.granted(path).is_none() && !path.starts_with("/proc"));
    let generated = survey
        .generated
        .iter()
        .filter(|(path, _)| rules.restriction(path, false).is_none_or(|it| it.access.is_some()));
    Layout {
        grants: grants.collect(),
        links: links.map(|(path, to)| Link { path: path.clone(), points_to: to.clone() }).collect(),
        generated: generated
            .map(|(path, it)| GeneratedFile { path: path.clone(), content: it[..].into() })
            .collect(),
        over_links: Vec::new(),
        covers: covers::with_grants_pinned(rules, covers::covers(rules, wanted)),
        draft: None,
    }
}
