//! What a plan has to say about a draft: which roots it may change, and what may never land.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Plan;
use super::covers::{self, Wanted};
use super::guards::{AGENT_SETTINGS, Duty, NEW_PROJECT_FILE, is_agent_settings};
use super::layout::{Cover, Grant, GrantKind};
use super::verdict::Action;
use crate::host::resolve;
use crate::policy::files::rules::{Granted, Supply};
use crate::policy::files::{Access, DraftMode};
use crate::policy::{Policy, Sourced};

/// The `draft` value of each writable root, by its real path.
pub(crate) struct Modes(BTreeMap<PathBuf, DraftMode>);

impl Modes {
    /// The innermost root decides. A linked worktree's git directory is in none.
    pub(crate) fn at(&self, path: &Path) -> DraftMode {
        path.ancestors().find_map(|above| self.0.get(above)).copied().unwrap_or_default()
    }

    /// Whether anything at or under this path can be applied.
    pub(crate) fn applies_within(&self, path: &Path) -> bool {
        let inner = self.0.range(path.to_owned()..).take_while(|(root, _)| root.starts_with(path));
        inner.map(|(_, mode)| *mode).chain([self.at(path)]).any(|it| it != DraftMode::CopyOnly)
    }
}

impl Plan {
    pub(crate) fn draft_modes(&self, policy: &Policy) -> Modes {
        let mut modes = BTreeMap::new();
        modes.extend(self.workspace.clone().map(|path| (path, DraftMode::CopyAndApply)));
        for Sourced { value: root, .. } in &policy.files.roots {
            let trail = resolve::follow(&root.path);
            // A planted link must not open a way through to the host.
            let is_trusted =
                root.draft < DraftMode::CopyAndApply || self.ground.planted_link(&trail).is_none();
            // What the draft makes in place of a missing one must not land either.
            let counts = trail.kind.is_some() || root.draft == DraftMode::CopyOnly;
            if root.access == Access::ReadWrite && counts && is_trusted {
                let mode = modes.entry(trail.real).or_insert(root.draft);
                *mode = root.draft.min(*mode);
            }
        }
        Modes(modes)
    }

    /// A writable root inside another needs no mount of its own, unless only one is `shared`.
    pub(crate) fn mount_apart(&mut self, modes: &Modes) {
        let is_shared = |path: &Path| modes.at(path) == DraftMode::Shared;
        for path in modes.0.keys() {
            let Some((root, around)) = self.rules.grant_over(path) else { continue };
            let is_writable = self.rules.decide(path, true).access == Some(Access::ReadWrite);
            if is_writable && is_shared(root) != is_shared(path) && path.exists() {
                let what = Supply::Host(Access::ReadWrite);
                let granted = Granted { what, label: around.label.clone() };
                self.rules.grants.insert(path.clone(), granted);
                let (source, target) = (path.clone(), path.clone());
                self.layout.grants.push(Grant { source, target, kind: GrantKind::ReadWrite });
            }
        }
        self.layout.grants.sort_by(|a, b| a.target.cmp(&b.target));
    }

    /// Adds covers for files that only the draft has. It also pins the roots mounted apart.
    pub(crate) fn cover_too(&mut self, more: Vec<Cover>) {
        let more = more.into_iter().map(|cover| Wanted::new(cover.path, cover.kind));
        let known = std::mem::take(&mut self.layout.covers).into_iter();
        let known = known.map(|it| Wanted { path: it.path, kind: it.kind, pin_parents: false });
        let all = covers::covers(&self.rules, known.chain(more));
        self.layout.covers = covers::with_grants_pinned(&self.rules, all);
    }

    pub(crate) fn private_home(&self) -> PathBuf {
        self.folders.home()
    }

    /// The git index of each writable checkout.
    pub(crate) fn git_indexes(&self) -> impl Iterator<Item = &Path> {
        self.sources.folders.iter().filter_map(|(_, index)| Some(index.as_ref()?.0.as_path()))
    }

    pub(crate) fn is_unprotected(&self, path: &Path) -> bool {
        self.sources.is_lifted(path)
    }

    /// Why a draft's change may not land at this very path. No link is followed.
    pub(crate) fn bars_landing(&self, path: &Path, is_folder: bool) -> Option<String> {
        let ruling = self.rules.decide(path, is_folder);
        if ruling.access != Some(Access::ReadWrite) || !self.rules.is_writable_ground(path) {
            return Some(self.refusal(&ruling.basis, Action::Write, path).0);
        }
        let what = self.guards.kept.get(path).map(|guard| guard.what);
        what.map(|what| format!("it is protected as {what} (built in)")).or_else(|| {
            let is_project_file = self.reported_as(path) == Some(NEW_PROJECT_FILE);
            is_project_file.then(|| NEW_PROJECT_FILE.into())
        })
    }

    /// A protected path, present or not, that a link in place of this folder would lead astray.
    pub(crate) fn guarded_under(&self, folder: &Path) -> Option<&Path> {
        let next = self.guards.kept.range(folder.to_owned()..).next();
        next.map(|(path, _)| path.as_path()).filter(|path| path.starts_with(folder))
    }

    /// How tools on the host act on this file, if they do.
    pub(crate) fn reported_as(&self, path: &Path) -> Option<&'static str> {
        let listed = self.guards.reported.iter().map(|(listed, _)| listed);
        let mut listed = listed.filter(|it| it.duty == Duty::Report);
        let same = |other: &Path| other.as_os_str() == path.as_os_str();
        listed.find(|it| same(&it.path)).map(|it| it.what).or_else(|| {
            let is_settings = is_agent_settings(path.file_name()?);
            (is_settings && path.parent()?.ends_with(".claude")).then_some(AGENT_SETTINGS)
        })
    }
}
