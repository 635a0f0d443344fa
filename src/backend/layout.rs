//! Questions that backends ask of a layout.

use std::path::Path;

use crate::plan::layout::{Grant, GrantKind, Layout};

impl Layout {
    /// The innermost grant that is at `path` or above it. Grants are sorted by their targets.
    pub(crate) fn grant_above(&self, path: &Path) -> Option<&Grant> {
        let at =
            |path: &Path| self.grants.binary_search_by(|grant| grant.target.as_path().cmp(path));
        path.ancestors().find_map(|path| at(path).ok()).map(|index| &self.grants[index])
    }

    /// Whether the jail sees a folder of the user's at `path`, where nothing may be made.
    pub(crate) fn is_hosts(&self, path: &Path) -> bool {
        self.grant_above(path).is_some_and(|grant| grant.kind != GrantKind::Private)
    }
}

impl GrantKind {
    pub(crate) fn is_writable(self) -> bool {
        matches!(self, Self::ReadWrite | Self::Private)
    }
}
