//! Lists what the host's git would run or obey in a repository, its worktrees and its submodules.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::config::{self, ConfigFile};
use super::{GitDirs, pointer};
use crate::error::{Error, Step};
use crate::host::hostile;
use crate::host::resolve::Resolver;
use crate::plan::guards::{Duty, Listed};

pub(in crate::plan) const CONFIG: &str = "git config";
pub(in crate::plan) const HOOKS: &str = "git hooks";
pub(in crate::plan) const SUBMODULE: &str = "a submodule's git directory";
const REDIRECT: &str = "a file that redirects git";
/// Husky's hooks only pass on to these, one folder up, which checkouts must be able to change.
const HUSKY_HOOKS: &[&str] = &[
    "pre-commit",
    "prepare-commit-msg",
    "commit-msg",
    "post-commit",
    "pre-push",
    "post-checkout",
    "post-merge",
];
const MOST_PATHS: usize = 50_000;

pub(in crate::plan) struct Explorer<'a> {
    pub resolver: &'a mut Resolver,
    pub home: &'a Path,
    pub global: &'a [ConfigFile],
    pub is_unprotected: &'a dyn Fn(&Path) -> bool,
    pub found: Vec<Listed>,
    pub seen: HashSet<PathBuf>,
    pub bytes_read: usize,
    /// Where the submodules that the config knows have, or will have, their git files.
    pub registered: Vec<PathBuf>,
}

enum Place {
    Checkout(PathBuf),
    /// A git directory, and the checkout that led to it.
    Repository(PathBuf, Option<PathBuf>),
    /// A folder under `modules`. Names have slashes, so it may be a git directory or only hold some.
    Modules(PathBuf),
}

impl Explorer<'_> {
    pub(in crate::plan) fn explore(&mut self, checkout: &Path) -> Result<(), Error> {
        let mut places = vec![Place::Checkout(checkout.into())];
        let mut visited = 0;
        while let Some(place) = places.pop() {
            match place {
                Place::Checkout(checkout) => self.checkout(checkout, &mut places),
                Place::Repository(common, checkout) => {
                    self.repository(&common, checkout, &mut places)?
                }
                Place::Modules(folder) => self.modules(&folder, &mut places),
            }
            visited += 1;
            self.stay_within_limits(visited, checkout)?;
        }
        Ok(())
    }

    /// A jail may have built this repository to keep the next launcher busy.
    fn stay_within_limits(&self, more_paths: usize, place: &Path) -> Result<(), Error> {
        if self.found.len() + more_paths <= MOST_PATHS && self.bytes_read <= config::MOST_BYTES {
            return Ok(());
        }
        let cause = format!("it has more than {MOST_PATHS} paths to protect, or 8 MiB of config");
        Err(io::Error::other(cause))
            .step(|| format!("protect the git repository at {}", place.display()))
    }

    fn load(&mut self, path: PathBuf) -> Result<Vec<ConfigFile>, Error> {
        self.stay_within_limits(0, &path)?;
        let files = config::load(self.resolver, self.home, vec![path])?;
        self.bytes_read += config::total_size(&files);
        Ok(files)
    }

    fn note(&mut self, path: PathBuf, what: &'static str, duty: Duty) {
        self.found.push(Listed { path, what, duty });
    }

    fn checkout(&mut self, checkout: PathBuf, places: &mut Vec<Place>) {
        let dot_git = checkout.join(".git");
        let trail = self.resolver.follow(&dot_git);
        if trail.is_absent() {
            return;
        }
        // Pinning a folder's config also pins the folder, and any link to it.
        let anchor = if trail.is_folder() { dot_git.join("config") } else { dot_git };
        self.note(anchor, if trail.is_folder() { CONFIG } else { REDIRECT }, Duty::Obeyed);
        if let Some(GitDirs { own, common }) = GitDirs::of(self.resolver, &checkout) {
            for link in own.links.into_iter().chain(common.links) {
                self.note(link.path, REDIRECT, Duty::Pin);
            }
            places.push(Place::Repository(common.real, Some(checkout)));
        }
    }

    fn repository(
        &mut self,
        common: &Path,
        checkout: Option<PathBuf>,
        places: &mut Vec<Place>,
    ) -> Result<(), Error> {
        if !self.seen.insert(common.into()) {
            return Ok(());
        }
        let mut files = self.load(common.join("config"))?;
        let mut checkouts: Vec<_> =
            checkout.into_iter().chain(configured_checkout(&files, common)).collect();
        checkouts.extend(common.parent().filter(|_| common.ends_with(".git")).map(Path::to_owned));

        let mut gitdirs = vec![common.to_owned()];
        for gitdir in self.subfolders(&common.join("worktrees")) {
            self.note(gitdir.join("commondir"), REDIRECT, Duty::Existing);
            self.note(gitdir.join("gitdir"), REDIRECT, Duty::Existing);
            checkouts.extend(
                pointer(self.resolver, &gitdir, "gitdir")
                    .and_then(|it| Some(it.real.parent()?.into())),
            );
            gitdirs.push(gitdir);
        }
        let per_worktree = config::entries(&files).any(|it| it.is("extensions", "worktreeconfig"));
        for gitdir in &gitdirs {
            let own = gitdir.join("config.worktree");
            match per_worktree {
                true => files.extend(self.load(own)?),
                false => self.note(own, "git obeys it after a sparse checkout", Duty::Report),
            }
            places.extend(self.subfolders(&gitdir.join("modules")).into_iter().map(Place::Modules));
        }
        files.iter().for_each(|file| self.note(file.path.clone(), CONFIG, Duty::Obeyed));
        // A jail can name a worktree's own directory as a repository, to have its pointer moved.
        let is_worktrees = common.parent().is_some_and(|it| it.ends_with("worktrees"))
            && ["commondir", "gitdir"]
                .iter()
                .all(|it| self.resolver.follow(&common.join(it)).is_file());
        let duty = if is_worktrees { Duty::Existing } else { Duty::Forbidden };
        self.note(common.join("commondir"), REDIRECT, duty);
        self.hooks(common.join("hooks"));

        let mut checkouts: Vec<_> =
            checkouts.iter().map(|it| self.resolver.follow(it).real).collect();
        checkouts.sort();
        checkouts.dedup();
        let settings = || config::entries(&files).chain(config::entries(self.global));
        let hooks: Vec<_> = settings()
            .filter(|it| it.is("core", "hookspath"))
            .filter_map(|it| it.path(self.home))
            .collect();
        for checkout in checkouts {
            for folder in &hooks {
                self.stay_within_limits(0, common)?;
                self.hooks(checkout.join(folder));
            }
            // With `.git` spoilt, git would take a folder that has this for a bare repository.
            self.note(checkout.join("HEAD"), REDIRECT, Duty::Obeyed);
            self.submodules(&checkout, common, &files, places)?;
            places.push(Place::Checkout(checkout));
        }
        Ok(())
    }

    fn hooks(&mut self, folder: PathBuf) {
        // A hook is often a link to a script in the checkout.
        let hooks = hostile::entries(&folder).filter(|it| {
            could_be_a_hook(it.file_name().as_bytes())
                || it.file_type().is_ok_and(|it| it.is_symlink())
        });
        for hook in hooks.filter(|it| it.file_type().is_ok_and(|it| !it.is_dir())) {
            self.note(hook.path(), HOOKS, Duty::Obeyed);
        }
        if folder.ends_with(".husky/_") {
            HUSKY_HOOKS.iter().for_each(|hook| {
                self.note(folder.with_file_name(hook), "git runs it as a hook", Duty::Report)
            });
        }
        self.note(folder, HOOKS, Duty::Obeyed);
    }

    fn submodules(
        &mut self,
        checkout: &Path,
        common: &Path,
        settings: &[ConfigFile],
        places: &mut Vec<Place>,
    ) -> Result<(), Error> {
        let listed = self.load(checkout.join(".gitmodules"))?;
        let known = config::entries(settings).filter(|it| &*it.section == "submodule");
        let known: HashSet<_> = known.map(|it| &it.subsection).collect();
        for module in config::entries(&listed).filter(|it| it.is("submodule", "path")) {
            let Some(folder) = module.path(self.home).map(|path| checkout.join(path)) else {
                continue;
            };
            // Only a submodule that the config knows can be checked out in earnest.
            let expected =
                (self.is_unprotected)(&common.join("config")) || known.contains(&module.subsection);
            // Git would reuse a directory of this name, hooks and all.
            let name = OsStr::from_bytes(module.subsection.as_deref().unwrap_or_default());
            // Any other name would lead out of `modules`, to whatever guard the jail wants lifted.
            let is_plain =
                Path::new(name).components().all(|it| matches!(it, Component::Normal(_)));
            let expected = expected && is_plain;
            let gitdir = common.join("modules").join(name);
            if expected {
                self.registered.extend([gitdir.clone(), folder.join(".git")]);
            }
            if name.len() < libc::PATH_MAX as usize && self.resolver.follow(&gitdir).is_absent() {
                match expected {
                    true => self.note(gitdir, "git obeys the config and hooks in it", Duty::Report),
                    false => self.note(gitdir, SUBMODULE, Duty::Obeyed),
                }
            }
            let dot_git = folder.join(".git");
            if self.resolver.follow(&dot_git).kind.is_none() {
                self.note(dot_git, REDIRECT, if expected { Duty::Inspect } else { Duty::Obeyed });
            }
            places.push(Place::Checkout(folder));
        }
        Ok(())
    }

    fn modules(&mut self, folder: &Path, places: &mut Vec<Place>) {
        let is_gitdir = self.resolver.follow(&folder.join("config")).is_file();
        if is_gitdir {
            places.push(Place::Repository(folder.into(), None));
        }
        let own = ["objects", "refs", "logs", "hooks", "info", "lfs", "modules", "worktrees"];
        let inner = self
            .subfolders(folder)
            .into_iter()
            .filter(|it| !(is_gitdir && own.iter().any(|own| it.ends_with(own))));
        places.extend(inner.map(Place::Modules));
    }

    /// A folder that cannot be listed may hide anything, so it is protected whole.
    fn subfolders(&mut self, folder: &Path) -> Vec<PathBuf> {
        match folder.join(".").read_dir() {
            Ok(entries) => entries
                .flatten()
                .filter(|it| it.file_type().is_ok_and(|it| it.is_dir()))
                .map(|it| folder.join(it.file_name()))
                .collect(),
            Err(error) => {
                if error.kind() == io::ErrorKind::PermissionDenied {
                    self.note(folder.into(), CONFIG, Duty::Existing);
                }
                Vec::new()
            }
        }
    }
}

/// Git's hooks are `update` and names such as `pre-commit`, with no dot.
fn could_be_a_hook(name: &[u8]) -> bool {
    name == b"update" || name.contains(&b'-') && !name.contains(&b'.')
}

/// Where `core.worktree` says that the checkout is, as it does in a submodule.
pub(super) fn configured_checkout(files: &[ConfigFile], gitdir: &Path) -> Option<PathBuf> {
    let entry = config::entries(files).filter(|it| it.is("core", "worktree")).last()?;
    Some(gitdir.join(entry.path(gitdir)?))
}
