//! `when.exists`. Where a jail could make or remove the path, it must not decide anything.

use std::path::Path;

use crate::host::ground::Ground;
use crate::host::resolve::follow;
use crate::policy::files::{Access, Root};

/// Whether the root applies, or a warning if that would be a jail's to decide.
pub(super) fn holds(exists: &Path, root: &Root, ground: &Ground) -> Result<bool, String> {
    let (condition, own) = (follow(exists), root.place());
    let can_be_made =
        |path: &Path| path.parent().is_some_and(|folder| ground.over(folder).is_some());
    // Inside the root itself, only a jail that was granted the root could have made it.
    let in_doubt =
        condition.stops().any(|stop| can_be_made(if stop.starts_with(own) { own } else { stop }));
    if !in_doubt || root.path.starts_with(exists) {
        Ok(condition.kind.is_some())
    } else if root.access == Access::ReadOnly
        && own.parent().is_some_and(|folder| ground.holds_now(folder))
    {
        // This root is a restriction, which removing the path must not lift.
        Ok(own.exists())
    } else {
        let (root, exists) = (root.path.display(), exists.display());
        Err(format!(
            "{root} is not granted: its `when.exists` names {exists}, which a jail can create"
        ))
    }
}
