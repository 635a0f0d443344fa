//! What one file policy allows beyond another.

use std::fmt::Display;

use super::{Access, DenyList, DraftMode, FilePolicy, Root};
use crate::policy::{Origin, Sourced};

impl FilePolicy {
    /// One line for each thing that `self` allows beyond `base`. Named profiles are left to
    /// the caller, since what a profile grants depends on the host.
    pub fn widenings(&self, base: &Self) -> Vec<Sourced<String>> {
        let mut found = Vec::new();
        let mut add =
            |text: String, origin: &Origin| found.push(Sourced::new(text, origin.clone()));

        if let Some(Sourced { value: ours, origin }) = &self.workspace
            && !base.workspace.as_ref().is_some_and(|theirs| {
                ours.path.starts_with(&theirs.value.path) && ours.access() <= theirs.value.access()
            })
        {
            add(format!("a {} workspace at {}", ours.access(), ours.path.display()), origin);
        }
        for Sourced { value: root, origin } in &self.roots {
            if !base.already_gives(root) {
                let shared = root.draft == DraftMode::Shared && root.access == Access::ReadWrite;
                let drafts = if shared { ", from drafts too" } else { "" };
                add(format!("{} access to {}{drafts}", root.access, root.path.display()), origin);
            }
        }
        for Sourced { value: root, origin } in &base.roots {
            if self.loses_the_limit_of(root) {
                add(format!("no longer limiting {}", root.path.display()), origin);
            }
        }

        for (key, ours, theirs) in [
            ("deny_read", &self.deny_read, &base.deny_read),
            ("deny_write", &self.deny_write, &base.deny_write),
        ] {
            let lost = theirs.iter().filter(|list| !ours.iter().any(|our| same_list(our, list)));
            for pattern in lost.flatten().filter(|pattern| !pattern.value.exception) {
                add(format!("dropping {key} {}", pattern.value), &pattern.origin);
            }
        }
        for file in missing_from(&self.deny_read_from, &base.deny_read_from) {
            add(format!("dropping deny_read_from {}", file.value.display()), &file.origin);
        }
        for program in missing_from(&self.deny_exec, &base.deny_exec) {
            add(format!("running {}", program.value), &program.origin);
        }

        let mut grant =
            |what: &str, name: &dyn Display, origin| add(format!("{what} {name}"), origin);
        for pattern in missing_from(&base.unprotect, &self.unprotect) {
            grant("changing the protected", &pattern.value, &pattern.origin);
        }
        for socket in missing_from(&base.sockets, &self.sockets) {
            grant("connecting to the host's socket", &socket.value.display(), &socket.origin);
        }
        for device in missing_from(&base.devices, &self.devices) {
            grant("using the device", &device.value.display(), &device.origin);
        }
        for service in missing_from(&base.mach_services, &self.mach_services) {
            grant("using the Mach service", &service.value, &service.origin);
        }
        for name in missing_from(base.home_name.as_slice(), self.home_name.as_slice()) {
            grant("using the shared home", &name.value, &name.origin);
        }
        if self.keychain.value && !base.keychain.value {
            grant("using", &"the keychain", &self.keychain.origin);
        }
        found
    }

    /// A path below a root may be a link that leads anywhere, so only the root itself counts.
    /// Links in the workspace grant nothing, so there a read-only root only narrows.
    fn already_gives(&self, root: &Root) -> bool {
        let in_workspace = self.workspace.iter().any(|it| root.path.starts_with(&it.value.path))
            && !root.path.components().any(|part| part == std::path::Component::ParentDir);
        (in_workspace && root.access == Access::ReadOnly)
            || self.roots.iter().map(|theirs| &theirs.value).any(|theirs| {
                theirs.path == root.path
                    && theirs.access >= root.access
                    && theirs.draft >= root.draft
            })
    }

    /// A root that is read-only, or kept from drafts, also restricts a grant around it.
    fn loses_the_limit_of(&self, root: &Root) -> bool {
        let roots = || self.roots.iter().map(|ours| &ours.value);
        let stays = |ours: &Root| {
            ours.path == root.path
                && (root.draft != DraftMode::NotAllowed || ours.draft == root.draft)
        };
        let workspace = self.workspace.iter().map(|it| (&*it.value.path, DraftMode::CopyAndApply));
        let mut around = workspace.chain(roots().map(|ours| (ours.place(), ours.draft)));
        !roots().any(stays)
            && around.any(|(place, draft)| {
                (root.place().starts_with(place) || root.path.starts_with(place))
                    && (root.access == Access::ReadOnly || root.draft < draft)
            })
    }
}

fn same_list(ours: &DenyList, theirs: &DenyList) -> bool {
    ours.iter().map(|pattern| &pattern.value).eq(theirs.iter().map(|pattern| &pattern.value))
}

fn missing_from<'a, T: PartialEq>(
    list: &'a [Sourced<T>],
    items: &'a [Sourced<T>],
) -> impl Iterator<Item = &'a Sourced<T>> {
    items.iter().filter(|item| !list.iter().any(|other| other.value == item.value))
}
