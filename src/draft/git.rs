//! What drafts know about git: the files that it obeys, and when two indexes say the same.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::disk;
use super::node::Node;
use super::store::{Folder, Record};
use super::upper::{Held, Pair, Upper};
use crate::host::hostile;
use crate::plan::Plan;
use crate::plan::git::index::staged;
use crate::plan::git::inspect;
use crate::policy::files::names;
use crate::state::folder_name;

const OBEYED: [&str; 4] = ["config", "config.worktree", "commondir", "gitdir"];
/// A branch may be called `config`.
const DATA: [&str; 3] = ["objects", "refs", "logs"];

/// Whether the host's git would run or obey this file. The plan protects the repositories that it
/// knows. This goes by name, so it also holds in those that the draft made or reached into.
pub(super) fn would_obey(upper: &Upper, pair: &Pair) -> bool {
    // A deletion counts too: it may be half of a move, whose other half is withheld.
    let Some(node) = pair.draft.or(pair.host).filter(|node| !node.is_folder()) else {
        return false;
    };
    let is_dot_git = |name: &OsStr| name.eq_ignore_ascii_case(".git");
    let Some(gitdir) = pair.path.ancestors().find(|it| it.file_name().is_some_and(is_dot_git))
    else {
        return false;
    };
    let inside: Vec<_> = names(pair.path.strip_prefix(gitdir).unwrap_or(&pair.path)).collect();
    let is_any = |name: &OsStr, list: &[&str]| list.iter().any(|it| name.eq_ignore_ascii_case(it));
    match inside[..] {
        [] => true,
        _ if node.kind.is_symlink() => true,
        [first, ..] if is_any(first, &DATA) => false,
        [name] if name == "config" && pair.draft.is_none() => {
            inspect::suspect(gitdir.parent().unwrap_or(gitdir)).is_some()
        }
        [name] if name == "config" => !is_new_and_harmless(upper, gitdir),
        [.., last] => {
            let is_sample = pair.path.extension().is_some_and(|it| it == "sample");
            is_any(last, &OBEYED) || !is_sample && inside.iter().any(|it| is_any(it, &["hooks"]))
        }
    }
}

/// `git init` and `git clone` write a config that names no program.
fn is_new_and_harmless(upper: &Upper, gitdir: &Path) -> bool {
    let checkout = upper.place(gitdir.parent().unwrap_or(gitdir));
    gitdir.ends_with(".git") && Node::at(gitdir).is_none() && inspect::suspect(&checkout).is_none()
}

fn kept_index(folder: &Folder, index: &Path) -> PathBuf {
    folder.path.join(folder_name(index))
}

fn is_copy_of(index: &Path, kept: &Path) -> bool {
    let version = |path| Node::at(path).map(|node| (node.kind, node.modified, node.size));
    version(index).is_some_and(|it| Some(it) == version(kept))
}

/// Keeps the version of each index that the draft starts from. git only ever replaces an index,
/// so a hard link holds it still. Without one, a changed index is simply a conflict.
pub(super) fn keep_indexes(folder: &Folder, record: &mut Record, plan: &Plan, upper: &Upper) {
    let drafted = plan.git_indexes().filter(|index| plan.layout.overlay_above(index).is_some());
    for index in drafted.filter(|index| upper.held(index) == Held::Nothing) {
        let kept = kept_index(folder, index);
        let keep = || {
            hostile::remove_tree(&kept)?;
            let host = disk::open_file(index)?;
            fs::hard_link(index, &kept).or_else(|_| {
                let copy = disk::create_file(&kept)?;
                disk::copy(&host, &copy)?;
                copy.set_modified(host.metadata()?.modified()?)
            })
        };
        let is_kept = is_copy_of(index, &kept) || keep().is_ok();
        if is_kept && !record.indexes.iter().any(|it| it == index) {
            record.indexes.push(index.into());
        }
    }
}

/// Whether `version`, of the index at `path`, stages what the draft started from. `git status`
/// rewrites an index only to refresh its file times, and editors run that all the time.
pub(super) fn is_only_refreshed(
    folder: &Folder,
    record: &Record,
    path: &Path,
    version: &Path,
) -> bool {
    record.indexes.iter().any(|index| index == path) && {
        let kept = kept_index(folder, path);
        version == path && is_copy_of(path, &kept)
            || staged(&kept).is_some_and(|before| staged(version) == Some(before))
    }
}

/// The host's index is about to become the draft's, so the kept one says nothing any more.
pub(super) fn forget_index(record: &mut Record, path: &Path) {
    record.indexes.retain(|index| index != path);
}
