//! Git: what a repository needs in order to work, and what the host's git would run or obey.

pub(super) mod config;
pub(super) mod global;
pub(crate) mod index;
pub(crate) mod inspect;
pub(super) mod repository;
pub(super) mod submodule_config;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::survey::{Survey, built_in};
use crate::host::hostile;
use crate::host::resolve::{Resolver, Trail};
use crate::policy::files::Access;
use crate::policy::files::rules::Supply;

pub(super) const GIT_DIRECTORY: &str = "the workspace's git directory";

/// Where a checkout keeps its repository.
pub(super) struct GitDirs {
    pub own: Trail,
    /// What linked worktrees share. For any other checkout it is the same as `own`.
    pub common: Trail,
}

impl GitDirs {
    pub(super) fn of(resolver: &mut Resolver, checkout: &Path) -> Option<Self> {
        let dot_git = resolver.follow(&checkout.join(".git"));
        if dot_git.is_folder() {
            return Some(Self { own: dot_git.clone(), common: dot_git });
        }
        let own = resolver.follow(&checkout.join(read_path(&dot_git, b"gitdir: ")?));
        let in_worktrees = own.real.parent().is_some_and(|it| it.ends_with("worktrees"));
        let common = pointer(resolver, &own.real, "commondir").filter(|_| in_worktrees);
        Some(Self { common: common.unwrap_or_else(|| own.clone()), own })
    }
}

/// Where a file in a git directory points.
fn pointer(resolver: &mut Resolver, gitdir: &Path, name: &str) -> Option<Trail> {
    let path = read_path(&resolver.follow(&gitdir.join(name)), b"")?;
    Some(resolver.follow(&gitdir.join(path)))
}

fn read_path(file: &Trail, prefix: &[u8]) -> Option<PathBuf> {
    let content = file.is_file().then(|| hostile::read(&file.real).ok())??;
    let path = content.strip_prefix(prefix)?.trim_ascii_end();
    (path.len() < libc::PATH_MAX as usize).then(|| OsStr::from_bytes(path).into())
}

/// Grants the git directory of a workspace that is a linked worktree or a submodule.
///
/// A jail may have written the workspace's `.git`, so what counts is that the other side, which
/// it could not write, points back.
pub(super) fn grant_git_dirs(survey: &mut Survey, workspace: &Path) {
    let dot_git = survey.resolver.follow(&workspace.join(".git"));
    let Some(access) = survey.rules.granted(workspace).filter(|_| dot_git.is_file()) else {
        return;
    };
    let Some(GitDirs { own, common }) = GitDirs::of(&mut survey.resolver, workspace) else {
        return;
    };
    if !own.is_folder() || survey.rules.granted(&common.real) >= Some(access) {
        return;
    }
    let back = if own.real == common.real {
        let files =
            config::load(&mut survey.resolver, &survey.home.real, vec![own.real.join("config")]);
        let checkout =
            files.ok().and_then(|files| repository::configured_checkout(&files[..1], &own.real));
        checkout.map(|checkout| survey.resolver.follow(&checkout.join(".git")))
    } else {
        let nested = own.real.parent().and_then(Path::parent) == Some(&common.real);
        pointer(&mut survey.resolver, &own.real, "gitdir").filter(|_| nested)
    };
    let points_back =
        back.is_some_and(|it| it.real == dot_git.real && survey.ground.planted_link(&it).is_none());
    let is_ours = |it: &Trail| {
        it.real.metadata().is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw())
    };
    let limited_by_the_user = survey
        .rules
        .grant_over(&common.real)
        .is_some_and(|(_, it)| it.label.value == super::roots::ROOT);
    if limited_by_the_user {
        return;
    }
    if !(points_back && dot_git.links.is_empty() && is_ours(&own) && is_ours(&common))
        || survey.ground.holds_now(&own.real)
        || survey.ground.planted_link(&own).is_some()
        || survey.is_off_limits(&common.real)
        || could_be_staged(survey, &common.real)
    {
        return survey.observer.warn(format!(
            "running without the git directory {}: it is not one of yours that points back at this \
             workspace; after a move, `git worktree repair` mends that",
            own.real.display()
        ));
    }
    if access == Access::ReadWrite {
        survey.ground.now.push(common.real.clone());
    }
    survey.keep_links(&own);
    survey.grant(&common, Supply::Host(access), built_in(GIT_DIRECTORY));
}

/// An earlier jail that could write both sides could dress any folder up as a git directory, and
/// so win it back. It could not rename that folder itself.
fn could_be_staged(survey: &Survey, gitdir: &Path) -> bool {
    let named_for_git = |name: &OsStr| name.as_bytes().ends_with(b".git") || name == ".bare";
    survey.ground.was_named_by_the_user(gitdir) && !gitdir.iter().any(named_for_git)
}
