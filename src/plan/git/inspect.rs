//! Looks over a repository that was made during a run, and so could not be protected.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::config::{self, Entry};
use super::{GitDirs, pointer};
use crate::host::hostile;
use crate::host::resolve::Resolver;

/// What `init`, `clone` and everyday set-up write. None of it names a program.
const HARMLESS: &[(&str, &[&str])] = &[
    (
        "core",
        &[
            "repositoryformatversion",
            "filemode",
            "bare",
            "logallrefupdates",
            "ignorecase",
            "precomposeunicode",
            "symlinks",
            "autocrlf",
            "worktree",
            "sparsecheckout",
            "sparsecheckoutcone",
        ],
    ),
    ("extensions", &["objectformat", "refstorage"]),
    ("index", &["sparse"]),
    ("user", &["name", "email"]),
    ("remote", &["url", "fetch", "tagopt", "promisor", "partialclonefilter"]),
    ("branch", &["remote", "merge", "rebase"]),
    ("submodule", &["url", "active"]),
    ("commit", &["gpgsign"]),
    ("init", &["defaultbranch"]),
    ("pull", &["rebase", "ff"]),
];

/// The first thing in a checkout's repository that could make the host's git run a program.
pub(crate) fn suspect(checkout: &Path) -> Option<PathBuf> {
    suspect_in(&GitDirs::of(&mut Resolver::default(), checkout)?.common.real)
}

/// The same for each worktree and submodule that a repository has gained. `known` has the git
/// directories that were protected from the start, and `is_kept` tells their files.
pub(in crate::plan) fn suspect_additions(
    common: &Path,
    known: &HashSet<PathBuf>,
    is_kept: impl Fn(&Path) -> bool,
) -> Vec<PathBuf> {
    const MOST_FOLDERS: usize = 10_000;
    let inside = |folder: &Path| hostile::entries(folder).map(|entry| entry.path());
    let (mut found, mut modules) = (Vec::new(), vec![common.join("modules")]);
    for gitdir in inside(&common.join("worktrees")).filter(|it| !is_kept(&it.join("commondir"))) {
        found.extend(match pointer(&mut Resolver::default(), &gitdir, "commondir") {
            Some(named) if named.real != common => Some(gitdir.join("commondir")),
            Some(_) => unusual(gitdir.join("config.worktree")),
            None => suspect_in(&gitdir),
        });
        modules.push(gitdir.join("modules"));
    }
    // A submodule's name has slashes, so a folder may be a git directory or only hold some.
    let mut folders: Vec<_> = modules.iter().flat_map(|it| inside(it)).collect();
    for _ in 0..MOST_FOLDERS {
        let Some(folder) = folders.pop() else { return found };
        if known.contains(&folder) {
            continue;
        }
        let is_gitdir = folder.join("HEAD").symlink_metadata().is_ok();
        found.extend(is_gitdir.then(|| suspect_in(&folder)).flatten());
        folders.extend(inside(&if is_gitdir { folder.join("modules") } else { folder }));
    }
    found.extend(folders.pop());
    found
}

/// The config file, unless all of it is harmless.
pub(in crate::plan) fn unusual(config: PathBuf) -> Option<PathBuf> {
    let harmless = |entry: &Entry| {
        HARMLESS.iter().any(|(section, keys)| keys.iter().any(|key| entry.is(section, key)))
    };
    let files = config::load(&mut Resolver::default(), config.parent()?, vec![config.clone()]);
    (!files.is_ok_and(|it| config::entries(&it).all(harmless))).then_some(config)
}

fn suspect_in(gitdir: &Path) -> Option<PathBuf> {
    if let Some(config) = unusual(gitdir.join("config")) {
        return Some(config);
    }
    let mut hooks = hostile::entries(&gitdir.join("hooks")).map(|hook| hook.path());
    let hook = hooks.find(|hook| hook.extension().is_none_or(|it| it != "sample"));
    hook.or(Some(gitdir.join("commondir")).filter(|it| it.symlink_metadata().is_ok()))
}
