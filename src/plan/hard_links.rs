//! A cover holds for one name. A protected file that a jail once made may have others.

use std::collections::HashMap;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::PathBuf;

use super::guards::{Guard, Guards, Response};
use super::layout::CoverKind;
use crate::host::hostile;
use crate::policy::files::rules::FileRules;

/// Protects those other names too. It searches only if a protected file has any, which is rare.
pub(super) fn protect_other_names(guards: &mut Guards, rules: &FileRules) {
    let protected =
        guards.kept.values().filter(|it| it.response == Response::Cover(CoverKind::ReadOnly));
    let shared: HashMap<u64, Guard> = protected
        .filter_map(|guard| {
            Some((guard.stamp.filter(|it| it.has_other_names)?.inode, guard.clone()))
        })
        .collect();
    let writable =
        rules.grants.keys().filter(|root| !shared.is_empty() && rules.is_writable_ground(root));
    let mut folders: Vec<PathBuf> = writable.cloned().collect();
    while let Some(folder) = folders.pop() {
        for entry in hostile::entries(&folder) {
            let same_device = |guard: &&Guard| {
                entry.metadata().ok().map(|it| it.dev()) == guard.stamp.map(|it| it.device)
            };
            if let Some(guard) = shared.get(&entry.ino()).filter(same_device) {
                guards.strengthen(&entry.path(), guard.clone());
            } else if entry.file_type().is_ok_and(|it| it.is_dir())
                && !rules.grants.contains_key(&entry.path())
            {
                folders.push(entry.path());
            }
        }
    }
}
