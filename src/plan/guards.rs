//! The protected and the reported files: those that tools on the host run or obey.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::covers::{Wanted, strength};
use super::git::GitDirs;
use super::git::config::ConfigFile;
use super::git::repository::{self, Explorer};
use super::layout::CoverKind;
use super::survey::Survey;
use crate::error::Error;
use crate::host::hostile;
use crate::host::resolve::{Resolver, Stamp, Trail};
use crate::policy::Origin;
use crate::policy::files::denies::{Denial, Denies};
use crate::policy::files::rules::FileRules;
use crate::policy::files::{Access, LOCAL_FOLDER, PROJECT_TIERS};

const JAIL_CONFIG: &str = "jail config";
pub(super) const NEW_PROJECT_FILE: &str = "it sets the policy of later jails";
const REPORTED: &[(&str, &str)] = &[
    (".envrc", "direnv runs it"),
    (".mcp.json", "agents start the servers that it lists"),
    (".vscode/tasks.json", "VS Code runs the tasks in it"),
    (".vscode/settings.json", "VS Code runs programs that it names"),
    (".codex/config.toml", "Codex obeys it"),
];
/// The config files in force come first. The rest are other projects', and there may be thousands.
const CONFIG_FILES_ALWAYS_FOLLOWED: usize = 32;

/// What is done about a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Duty {
    /// Protected, also if it appears later.
    Protect,
    /// Protected if it exists.
    Existing,
    /// Protected if it exists, and moved aside if it appears: by then its content is the jail's.
    Obeyed,
    /// Moved aside whenever it is there.
    Forbidden,
    /// A link that must keep pointing where it does.
    Pin,
    /// Reported at exit if it changed.
    Report,
    /// An absent `.git`, looked over at exit if it has appeared.
    Inspect,
}

#[derive(Clone, Debug)]
pub(super) struct Listed {
    pub path: PathBuf,
    pub what: &'static str,
    pub duty: Duty,
}

/// One real path that is kept as it is for the whole run.
#[derive(Clone, Debug)]
pub(crate) struct Guard {
    pub response: Response,
    pub what: &'static str,
    /// The path that `unprotect` would take.
    pub lifted_by: Option<PathBuf>,
    /// What was there when it was last seen to.
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Response {
    Cover(CoverKind),
    MoveAside,
}

impl Response {
    /// A cover leaves in place what a jail has written, and git would obey that.
    fn outranks(self, other: Self) -> bool {
        let rank = |response| match response {
            Self::Cover(kind) => strength(kind),
            Self::MoveAside => u8::MAX,
        };
        rank(self) > rank(other)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Guards {
    /// Absent paths too.
    pub kept: BTreeMap<PathBuf, Guard>,
    pub(super) reported: Vec<(Listed, Option<Stamp>)>,
    pub(super) registered_submodules: Vec<PathBuf>,
    /// The git directories that were looked through.
    pub(super) repositories: HashSet<PathBuf>,
}

/// All that is needed to list the guards, at launch and again when the host edits a git config.
pub(super) struct Sources {
    pub home: PathBuf,
    fixed: Vec<Listed>,
    /// A repository made during the run stays the jail's own, so these are settled at launch.
    checkouts: Vec<PathBuf>,
    pub global_git: Vec<ConfigFile>,
    unprotect: Denies,
    /// In a linked worktree, `.git/config` is how the user names the shared config.
    git_alias: Option<(PathBuf, PathBuf)>,
    /// Writable folders, each with its git index if it has one.
    pub folders: Vec<(PathBuf, Option<GitIndex>)>,
}

/// Its path, and its stamp at launch.
type GitIndex = (PathBuf, Option<Stamp>);

impl Sources {
    pub(super) fn new(
        survey: &mut Survey,
        global_git: Vec<ConfigFile>,
        pinned: Vec<PathBuf>,
    ) -> Self {
        let (files, launcher) = (&survey.policy.files, &survey.policy.launcher);
        // A workspace or a root inside another has no grant of its own.
        let roots = files.roots.iter().filter(|it| it.value.access == Access::ReadWrite);
        let named = roots.map(|it| &*it.value.path).chain(survey.policy.workspace());
        let named = named.map(|it| survey.resolver.follow(it)).filter(Trail::is_folder);
        let mut writable: BTreeSet<_> = named.map(|it| it.real).collect();
        writable
            .extend(survey.rules.grants.keys().filter(|it| !survey.files.contains(*it)).cloned());
        writable.retain(|it| survey.rules.is_writable_ground(it));
        let mut fixed = Vec::new();
        let mut list = |path: PathBuf, what, duty| fixed.push(Listed { path, what, duty });

        let vis = launcher.home.join(".vis");
        for (place, path) in files.config_files.iter().enumerate() {
            if place < CONFIG_FILES_ALWAYS_FOLLOWED
                || writable.iter().chain([&vis]).any(|it| path.starts_with(it))
            {
                list(path.clone(), JAIL_CONFIG, Duty::Protect);
            }
        }
        files
            .deny_read_from
            .iter()
            .for_each(|it| list(it.value.clone(), "a deny_read_from file", Duty::Protect));
        global_git.iter().for_each(|it| list(it.path.clone(), repository::CONFIG, Duty::Obeyed));
        pinned.into_iter().for_each(|link| list(link, "a link to a restricted folder", Duty::Pin));

        let workspace = survey.policy.workspace();
        let is_nearest = |folder: &Path| {
            files.workspace.iter().any(|it| it.origin == Origin::BuiltIn && it.value.path == folder)
        };
        let (mut checkouts, mut folders, mut git_alias) = (Vec::new(), Vec::new(), None);
        for folder in &writable {
            let names = PROJECT_TIERS.iter().copied().flatten().chain([&LOCAL_FOLDER]);
            for path in names.map(|name| folder.join(name)).filter(|it| *it != survey.vis.real) {
                match survey.resolver.follow(&path).is_absent() {
                    false => list(path, JAIL_CONFIG, Duty::Protect),
                    true => list(path, NEW_PROJECT_FILE, Duty::Report),
                }
            }
            REPORTED.iter().for_each(|(path, what)| list(folder.join(path), what, Duty::Report));
            agent_settings(folder).for_each(|path| list(path, AGENT_SETTINGS, Duty::Report));

            let dirs = GitDirs::of(&mut survey.resolver, folder);
            let index = dirs.as_ref().map(|dirs| dirs.own.real.join("index"));
            folders.push((folder.clone(), index.map(|index| (index.clone(), Stamp::at(&index)))));
            if dirs.is_some() || !survey.resolver.follow(&folder.join(".git")).is_absent() {
                checkouts.push(folder.clone());
            } else {
                list(folder.join(".git"), "a new repository", Duty::Inspect);
            }
            if let Some(dirs) = dirs.filter(|_| workspace == Some(folder)) {
                git_alias = Some((dirs.common.real, folder.join(".git")));
            }
        }
        // A repository around a writable folder may keep its hooks or its includes inside it.
        let mut others: HashSet<_> =
            writable.iter().flat_map(|it| it.ancestors().skip(1)).collect();
        // Finding every nested one would take a walk. These are the ones that the user works in.
        for folder in &writable {
            others.extend(survey.ground.places_below(folder));
            let above_start = launcher.start_dir.ancestors();
            let is_nested = |it: &&Path| it.starts_with(folder) && it != folder;
            // Below a workspace that was picked for being nearest, there is none on that way.
            others.extend(above_start.take_while(is_nested).filter(|_| !is_nearest(folder)));
        }
        checkouts.extend(
            others
                .into_iter()
                .filter(|it| Stamp::at(&it.join(".git")).is_some())
                .map(Path::to_owned),
        );

        let mut unprotect = Denies::default();
        unprotect.add("unprotect", Denial::Write, &files.unprotect);
        Self {
            home: launcher.home.clone(),
            fixed,
            checkouts,
            global_git,
            unprotect,
            git_alias,
            folders,
        }
    }

    pub(super) fn guards(
        &self,
        resolver: &mut Resolver,
        rules: &FileRules,
    ) -> Result<Guards, Error> {
        let mut explorer = Explorer {
            resolver,
            home: &self.home,
            global: &self.global_git,
            is_unprotected: &|path| self.is_lifted(path),
            found: self.fixed.clone(),
            seen: HashSet::new(),
            bytes_read: 0,
            registered: Vec::new(),
        };
        self.checkouts.iter().try_for_each(|checkout| explorer.explore(checkout))?;
        let mut guards = Guards {
            registered_submodules: explorer.registered,
            repositories: explorer.seen,
            ..Guards::default()
        };
        let (listed, mut seen) = (explorer.found, HashSet::new());
        // A project can have any path listed, and must not displace another duty by that.
        for listed in
            listed.iter().filter(|it| seen.insert((it.path.as_os_str(), it.duty, it.what)))
        {
            let liftable =
                !listed.path.starts_with(self.home.join(".vis")) && listed.duty != Duty::Pin;
            if liftable && self.is_lifted(&listed.path) {
                continue;
            }
            let lifted_by = liftable.then(|| self.as_the_user_names(&listed.path));
            let is_a_root = |path: &Path| {
                rules.grants.contains_key(path) || self.checkouts.iter().any(|it| it == path)
            };
            guards.add(listed, lifted_by, resolver, rules, is_a_root);
        }
        Ok(guards)
    }

    pub(super) fn is_lifted(&self, path: &Path) -> bool {
        let lifts = |path: &Path| self.unprotect.rule_for(path, true).is_some();
        !self.unprotect.rules.is_empty() && (lifts(path) || lifts(&self.as_the_user_names(path)))
    }

    fn as_the_user_names(&self, path: &Path) -> PathBuf {
        let renamed = self
            .git_alias
            .as_ref()
            .and_then(|(real, name)| Some(name.join(path.strip_prefix(real).ok()?)));
        renamed.unwrap_or_else(|| path.into())
    }
}

impl Guard {
    pub(super) fn for_limit(path: &Path, denial: Denial) -> Self {
        Self {
            response: Response::Cover(denial.into()),
            what: "a denied path",
            lifted_by: None,
            stamp: Stamp::at(path),
        }
    }

    /// Lets hooks or config appear, and protects them from then on. A redirect is never let in.
    pub(super) fn admit(&mut self) {
        if self.response == Response::MoveAside && self.is_gits() {
            self.response = Response::Cover(CoverKind::ReadOnly);
        }
    }

    fn is_gits(&self) -> bool {
        [repository::CONFIG, repository::HOOKS].contains(&self.what)
    }

    pub(super) fn is_read_only(&self) -> bool {
        matches!(self.response, Response::Cover(CoverKind::ReadOnly | CoverKind::Hidden))
    }

    /// Its cover, if there is something to cover.
    pub(super) fn wanted(&self, path: &Path) -> Option<Wanted> {
        match self.response {
            Response::Cover(kind) if self.stamp.is_some() => Some(Wanted::new(path.into(), kind)),
            _ => None,
        }
    }
}

impl Guards {
    /// Keeps the stronger of this guard and the one that the path has. Says whether that is this.
    pub(super) fn strengthen(&mut self, path: &Path, guard: Guard) -> bool {
        let Some(kept) = self.kept.get_mut(path) else {
            self.kept.insert(path.into(), guard);
            return true;
        };
        let gits = [&*kept, &guard].into_iter().find(|it| it.is_gits()).map(|it| it.what);
        let is_stronger = guard.response.outranks(kept.response);
        if is_stronger {
            *kept = guard;
        }
        // A change to these has the guards listed again, whatever else covers them.
        if let Some(what) = gits.filter(|_| kept.response != Response::MoveAside) {
            kept.what = what;
        }
        is_stronger
    }

    fn add(
        &mut self,
        listed: &Listed,
        lifted_by: Option<PathBuf>,
        resolver: &mut Resolver,
        rules: &FileRules,
        is_a_root: impl Fn(&Path) -> bool,
    ) {
        if matches!(listed.duty, Duty::Report | Duty::Inspect) {
            if rules.is_writable_ground(&listed.path) {
                let stamp =
                    resolver.follow(&listed.path).kind.and_then(|_| content_stamp(&listed.path));
                self.reported.push((listed.clone(), stamp));
            }
            return;
        }
        let mut keep = |path: &Path, response: Response, exists: bool| {
            if rules.is_writable_ground(path) {
                let stamp = exists.then(|| Stamp::at(path)).flatten();
                self.strengthen(
                    path,
                    Guard { response, what: listed.what, lifted_by: lifted_by.clone(), stamp },
                );
            }
        };
        let (pin, protect) =
            (Response::Cover(CoverKind::Pinned), Response::Cover(CoverKind::ReadOnly));
        let trail = resolver.follow(&listed.path);
        if let Some(locked) = &trail.blocked_at {
            // Read-only also means that the jail cannot unlock it.
            keep(locked, protect, true);
        }
        match listed.duty {
            Duty::Pin => return keep(&listed.path, pin, true),
            Duty::Forbidden if trail.blocked_at.is_none() => {
                return keep(&listed.path, Response::MoveAside, !trail.is_absent());
            }
            _ => trail.links.iter().for_each(|link| keep(&link.path, pin, true)),
        }
        // A `core.hooksPath` of `.` must not make the whole checkout read-only.
        let is_a_root = trail.is_folder() && is_a_root(&trail.real) && listed.what != JAIL_CONFIG;
        match (listed.duty, trail.kind) {
            _ if trail.blocked_at.is_some() || is_a_root => {}
            (_, Some(_)) => keep(&trail.real, protect, true),
            (Duty::Protect, None) => keep(&trail.real, protect, false),
            // Too long a chain of links ends at one of them, which may be anybody's.
            (Duty::Obeyed, None) if resolver.follow(&trail.real).links.is_empty() => {
                keep(&trail.real, Response::MoveAside, false)
            }
            _ => {}
        }
    }
}

/// The stamp of what a path leads to.
pub(super) fn content_stamp(path: &Path) -> Option<Stamp> {
    rustix::fs::stat(path).ok().as_ref().map(Stamp::of)
}

pub(super) const AGENT_SETTINGS: &str = "Claude Code runs the hooks in it";

/// `.claude/settings*.json`.
pub(super) fn agent_settings(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = hostile::entries(&folder.join(".claude"));
    entries.filter(|it| is_agent_settings(&it.file_name())).map(|it| it.path())
}

pub(super) fn is_agent_settings(name: &std::ffi::OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.starts_with(b"settings") && name.ends_with(b".json")
}
