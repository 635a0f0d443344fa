//! Makes a plan's covers, which come from a look at the host, true of the merged view.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::node::Node;
use super::upper::{Held, Upper};
use crate::plan::Plan;
use crate::plan::guards::Response;
use crate::plan::layout::{Cover, CoverKind, Layout, Overlay};

/// Tells which of the host's denied files could come to show in a running draft.
pub(crate) struct Reach {
    pub(super) upper: Upper,
    pub(super) mounts: Layout,
}

impl Reach {
    /// The hidden paths that the host has under a drafted root, and the draft has not deleted.
    pub(crate) fn secrets(&self, covers: &[Cover]) -> Vec<Cover> {
        let could_show = |cover: &&Cover| {
            cover.kind == CoverKind::Hidden
                && self.mounts.overlay_above(&cover.path).is_some()
                && Node::at(&cover.path).is_some()
                && self.upper.held(&cover.path) != Held::Deleted
        };
        covers.iter().filter(could_show).cloned().collect()
    }
}

/// The plan has looked at the host. This finds what is denied or protected among the draft's files.
pub(super) fn covers_for(plan: &Plan, upper: &mut Upper, layers: &[PathBuf]) -> Vec<Cover> {
    let mut covers = Vec::new();
    let is_drafted = |path: &Path| layers.iter().any(|layer| path.starts_with(layer));
    for (path, guard) in plan.guards.kept.iter().filter(|(path, _)| is_drafted(path)) {
        if let (Response::Cover(kind), None) = (guard.response, guard.stamp)
            && Node::at(&upper.place(path)).is_some_and(|node| !node.is_whiteout)
        {
            covers.push(Cover { path: path.clone(), kind });
        }
    }
    let (rules, denies) = (&plan.rules, &plan.rules.denies);
    for layer in layers.iter().filter(|_| !denies.rules.is_empty()) {
        let mut positions = Vec::new();
        let unsearchable = upper.walk(layer, |_, pair| {
            let Some(node) = pair.draft else { return false };
            while positions.pop_if(|(above, _)| !pair.path.starts_with(above)).is_some() {}
            let step = match (positions.last(), pair.path.file_name()) {
                (Some((_, at)), Some(name)) => denies.advance(at, name, node.is_folder()),
                _ => denies.follow(denies.start(), &pair.path, node.is_folder()),
            };
            let is_aliased = !rules.aliases.is_empty();
            let restriction = (step.rule.is_some() || is_aliased)
                .then(|| rules.restriction(&pair.path, node.is_folder()));
            if let Some(ruling) = restriction.flatten().filter(|_| !node.kind.is_symlink()) {
                let kind = ruling.access.map_or(CoverKind::Hidden, |_| CoverKind::ReadOnly);
                covers.push(Cover { path: pair.path.clone(), kind });
                if kind == CoverKind::Hidden {
                    return false;
                }
            }
            let goes_on = node.is_folder() && (is_aliased || denies.is_pending(&step.next));
            positions.extend(goes_on.then(|| (pair.path.clone(), step.next)));
            goes_on
        });
        let hide = |(path, _)| Cover { path, kind: CoverKind::Hidden };
        covers.extend(unsearchable.into_iter().map(hide));
    }
    covers
}

/// Drops the covers that overlayfs makes needless. Gives the paths that are not the host's.
pub(super) fn fit_covers(
    plan: &mut Plan,
    upper: &Upper,
    overlays: &[Overlay],
    home: &Path,
) -> Vec<OsString> {
    let (mut held, home_upper) = (Vec::new(), Upper::new(home.into()));
    let mut covers = std::mem::take(&mut plan.layout.covers);
    covers.retain(|Cover { path, kind }| {
        let Some(grant) = plan.layout.grant_above(path) else { return true };
        let Some(overlay) = overlays.iter().find(|it| it.target == grant.target) else {
            return true;
        };
        let inside = path.strip_prefix(&grant.target).unwrap_or(path);
        match if overlay.upper == home { home_upper.held(inside) } else { upper.held(path) } {
            Held::Deleted => false,
            Held::Replaced => {
                held.push(path.into());
                true
            }
            // It never lets a folder of the lower layer be renamed.
            Held::Nothing => {
                *kind != CoverKind::Pinned
                    || !Node::at(&grant.source.join(inside)).is_some_and(Node::is_folder)
            }
        }
    });
    plan.layout.covers = covers;
    held
}
