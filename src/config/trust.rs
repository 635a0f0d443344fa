//! Decides whether a project's files need approval, and records it.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::sources::Sources;
use super::store::Store;
use super::tier::Tier;
use super::{ConfigError, discover};
use crate::policy::summary::sha256;
use crate::policy::{Origin, Policy, Sourced};

/// A project's files as they were read, and what they widen. Approving pins that very content,
/// whatever the files hold by then.
#[derive(Clone, Debug)]
pub struct Review {
    /// Each file, with the digest of its three blocks.
    files: Vec<(PathBuf, String)>,
    widenings: Vec<Sourced<String>>,
    dormant_roots: Vec<Sourced<String>>,
    approved: bool,
    /// The workspace so far, and the project around it that would take its place.
    workspace_change: Option<(PathBuf, PathBuf)>,
    state_dir: PathBuf,
}

impl Review {
    /// The project's config files, in the order in which they are read.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|(path, _)| &**path)
    }

    /// Each thing that the files allow beyond the tiers below them, in plain words.
    pub fn widenings(&self) -> &[Sourced<String>] {
        &self.widenings
    }

    /// The roots that the files define and nothing allows. Once approved, they are granted
    /// whenever a global or `--config` file allows their ids.
    pub fn dormant_roots(&self) -> &[Sourced<String>] {
        &self.dormant_roots
    }

    /// Whether the user has approved all of this already.
    pub fn is_approved(&self) -> bool {
        self.approved
    }

    /// The larger folder that approving would make the workspace.
    pub fn new_workspace(&self) -> Option<&Path> {
        self.workspace_change.as_ref().map(|(_, larger)| &**larger)
    }

    /// Names this content wherever it is checked out, for [`Loader::trust`](super::Loader::trust).
    pub fn hash(&self) -> String {
        let top = self.files().next().map_or(Path::new("/"), discover::project_of);
        let mut bytes = Vec::new();
        for (path, digest) in &self.files {
            let place = path.strip_prefix(top).unwrap_or(path).as_os_str().as_bytes();
            bytes.extend([place, b"\0", digest.as_bytes()].concat());
        }
        sha256(&bytes)
    }

    /// Stores the approval.
    pub fn approve(&self) -> Result<(), ConfigError> {
        Store::update(&self.state_dir, |store| {
            for (path, digest) in &self.files {
                store.protect(path);
                store.files.insert(path.clone(), Some(digest.clone()));
            }
            if let Some((smaller, larger)) = &self.workspace_change {
                store
                    .workspaces
                    .retain(|known| !(smaller.starts_with(known) && known.starts_with(larger)));
                store.workspaces.insert(larger.clone());
                store.plain_folders.remove(larger);
            }
        })
    }

    pub(super) fn without_workspace_change(self) -> Self {
        Self { workspace_change: None, ..self }
    }
}

impl Sources {
    pub(super) fn is_approved(&self, tier: &Tier) -> bool {
        self.store.approved(&tier.path).is_some_and(|digest| digest == tier.digest())
    }

    /// Refuses project tiers that widen a global `jail.enabled: true`, approved or not.
    pub(super) fn respect_ceiling(&self) -> Result<(), ConfigError> {
        let enabled = self.global.iter().rev().find_map(|tier| tier.document.jail.enabled.as_ref());
        let Some(ceiling) = enabled.filter(|enabled| enabled.value && !self.project.is_empty())
        else {
            return Ok(());
        };
        let policy = self.merge(&self.project, false);
        let widenings = policy.jail_widenings(&self.merge([], false));
        if widenings.is_empty() {
            return Ok(());
        }
        let widenings = self.presentable(widenings);
        Err(ConfigError::AboveCeiling { ceiling: ceiling.origin.clone(), widenings })
    }

    /// What the files that are not approved widen. `whole` is the policy of all tiers and flags.
    pub(super) fn unapproved_widenings(&self, whole: &Policy) -> Vec<Sourced<String>> {
        let approved: Vec<bool> = self.project.iter().map(|tier| self.is_approved(tier)).collect();
        self.widenings(&approved, whole)
    }

    fn widenings(&self, approved: &[bool], whole: &Policy) -> Vec<Sourced<String>> {
        if !approved.contains(&false) {
            return Vec::new();
        }
        let mut found = Vec::new();
        let mut below = self.merge([], false);
        for (index, &approved) in approved.iter().enumerate() {
            let with = self.merge(&self.project[..=index], false);
            if !approved {
                found.extend(with.widenings(&below));
            }
            below = with;
        }
        // A file that is harmless on top of the lower tiers can still change what higher ones mean:
        // it can redefine an id that they allow, or add hosts to a list that a flag starts.
        let trusted = self.project.iter().zip(approved).filter(|(_, approved)| **approved);
        found.extend(whole.widenings(&self.merge(trusted.map(|(tier, _)| tier), true)));
        self.presentable(found)
    }

    /// Without repeats, and with `${NAME}` in place of what it filled in.
    pub(super) fn presentable(&self, mut widenings: Vec<Sourced<String>>) -> Vec<Sourced<String>> {
        let mut seen = HashSet::new();
        widenings.retain(|widening| seen.insert(widening.value.clone()));
        let expanded = self.project.iter().flat_map(|tier| &tier.expanded);
        let names =
            expanded.map(|name| &*name.value).filter(|name| self.launcher.variable(name).is_some());
        let names: BTreeSet<&str> = names.collect();
        for widening in &mut widenings {
            names.iter().for_each(|name| self.launcher.conceal(name, &mut widening.value));
        }
        widenings
    }

    /// Everything that the project's files widen, as if none were approved.
    pub(super) fn full_review(&self, whole: &Policy) -> Review {
        self.review(self.widenings(&vec![false; self.project.len()], whole))
    }

    pub(super) fn review(&self, widenings: Vec<Sourced<String>>) -> Review {
        let workspace = self.workspace.as_ref().map(|workspace| workspace.value.path.clone());
        let mut dormant = self.stack(&self.project, true).unused_roots();
        dormant.retain(|root| matches!(&root.origin, Origin::File { path, .. } if self.project.iter().any(|tier| *tier.path == **path)));
        Review {
            files: self.project.iter().map(|tier| (tier.path.clone(), tier.digest())).collect(),
            widenings,
            dormant_roots: self.presentable(dormant),
            approved: self.held_back_from.is_none()
                && self.project.iter().all(|tier| self.is_approved(tier)),
            workspace_change: workspace.zip(self.held_back_from.clone()),
            state_dir: self.launcher.state_dir.clone(),
        }
    }
}
