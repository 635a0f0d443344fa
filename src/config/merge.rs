//! Folds tiers and flags into one policy.

use std::collections::HashMap;
use std::path::Path;

use super::document::{Allowlist, CatalogEntry, Denies, Document, Grants, Setting};
use super::flags::Flags;
use super::reader::Grant;
use super::tier::Tier;
use super::values::Profile;
use super::{Problem, condition, hints};
use crate::host::ground::Ground;
use crate::plan::profiles;
use crate::policy::files::{Access, FilePolicy, Root};
use crate::policy::network::NetworkPolicy;
use crate::policy::{Launcher, Limits, Origin, Policy, Sourced};

/// Tiers in the order in which they were read, so that the last one wins.
pub(super) struct Stack<'a>(pub Vec<&'a Tier>);

impl<'a> Stack<'a> {
    /// `policy` comes with what no tier can change: the workspace.
    pub(super) fn merge(&self, mut policy: Policy, flags: &Flags, launcher: &Launcher) -> Policy {
        policy.enabled = self.setting(|file| &file.jail.enabled, |enabled| enabled);
        policy.limits = self.limits();
        policy.network = self.network(flags.no_network);
        policy.allowlist_origin = match flags.no_network {
            true => Origin::Flag("--no-network"),
            false => self.allowlist().map(|list| list.origin.clone()).unwrap_or_default(),
        };
        policy.files = self.files(policy.files);
        self.add_roots(&mut policy, flags, launcher);

        let named = self.last(|file| file.jail.profiles.as_ref()).into_iter().flatten();
        for profile in named.chain(&flags.profiles) {
            add_profile(&mut policy, profile, flags, launcher);
        }

        let environment = &mut policy.environment;
        environment.inherit =
            self.setting(|file| &file.jail.environment, |mode| mode.0).unwrap_or_default();
        for tier in &self.0 {
            environment.declared.extend(tier.document.environment.0.iter().cloned());
            environment.expanded.extend(tier.expanded.iter().cloned());
        }
        flags.add_to(&mut policy);
        policy
    }

    fn documents(&self) -> impl DoubleEndedIterator<Item = &'a Document> {
        self.0.iter().map(|tier| &tier.document)
    }

    fn last<T>(&self, key: impl Fn(&'a Document) -> Option<&'a T>) -> Option<&'a T> {
        self.documents().rev().find_map(key)
    }

    fn setting<T: Copy + 'a, U>(
        &self,
        key: fn(&Document) -> &Setting<T>,
        plain: fn(T) -> U,
    ) -> Setting<U> {
        let setting = self.last(|file| key(file).as_ref())?;
        Some(Sourced::new(plain(setting.value), setting.origin.clone()))
    }

    fn grants<T: 'a, U>(
        &self,
        key: fn(&Document) -> &Option<Grants<T>>,
        plain: fn(&T) -> U,
    ) -> Vec<Sourced<U>> {
        self.last(|file| key(file).as_ref()).map(|list| kept(list, plain)).unwrap_or_default()
    }

    /// One list for each tier and each of its anchors.
    fn denies<T: Clone + PartialEq>(
        &self,
        key: fn(&Document) -> &Denies<T>,
    ) -> Vec<Vec<Sourced<T>>> {
        let mut lists = Vec::new();
        for list in self.documents().filter_map(|file| key(file).as_ref()) {
            for anchor in 0..list.first().map_or(0, |first| first.value.0.len()) {
                let at_anchor = list
                    .iter()
                    .map(|each| Sourced::new(each.value.0[anchor].clone(), each.origin.clone()));
                lists.push(at_anchor.collect());
            }
        }
        lists.dedup();
        lists
    }

    fn limits(&self) -> Limits {
        Limits {
            timeout: self.setting(|file| &file.jail.limits.timeout, |time| time),
            memory: self.setting(|file| &file.jail.limits.memory, |size| size.0),
            processes: self.setting(|file| &file.jail.limits.processes, |count| count.0),
            open_files: self.setting(|file| &file.jail.limits.open_files, |count| count.0),
            file_size: self.setting(|file| &file.jail.limits.file_size, |size| size.0),
        }
    }

    fn files(&self, fixed: FilePolicy) -> FilePolicy {
        let keychain = self
            .last(|file| file.jail.keychain.as_ref().or(file.jail.mach_services.keychain.as_ref()));
        FilePolicy {
            deny_read: self.denies(|file| &file.jail.filesystem.deny_read),
            deny_write: self.denies(|file| &file.jail.filesystem.deny_write),
            deny_read_from: self.denies(|file| &file.jail.filesystem.deny_read_from).concat(),
            deny_exec: self.denies(|file| &file.jail.deny_exec).concat(),
            unprotect: self.grants(|file| &file.jail.filesystem.unprotect, Clone::clone),
            sockets: self.grants(|file| &file.jail.filesystem.sockets, Clone::clone),
            devices: self.grants(|file| &file.jail.filesystem.devices, |path| path.0.clone()),
            keychain: keychain.cloned().unwrap_or_default(),
            mach_services: self.grants(|file| &file.jail.mach_services.allow, Clone::clone),
            ..fixed
        }
    }

    fn network(&self, closed: bool) -> NetworkPolicy {
        let denied =
            self.documents().flat_map(|file| file.jail.network.denied_domains.iter().flatten());
        let limits = NetworkPolicy {
            allowed_domains: Some(Vec::new()),
            denied_domains: denied.cloned().collect(),
            exclude_domains: self.grants(|file| &file.jail.network.exclude_domains, Clone::clone),
            rules: self.last(|file| file.jail.network.rules.as_ref()).cloned().unwrap_or_default(),
            ..NetworkPolicy::default()
        };
        if closed {
            return limits;
        }
        let allowed = self.allowlist().and_then(|list| list.value.0.as_ref());
        let private = self.last(|file| file.jail.network.allow_private.as_ref());
        NetworkPolicy {
            allowed_domains: allowed.map(|list| kept(list, Clone::clone)),
            allow_private: private.map(|hosts| kept(&hosts.0, Clone::clone)).unwrap_or_default(),
            inbound_ports: self.grants(|file| &file.jail.network.inbound_ports, |port| port.0),
            host_ports: self.grants(|file| &file.jail.network.host_ports, |port| port.0),
            ..limits
        }
    }

    fn allowlist(&self) -> Option<&'a Sourced<Allowlist>> {
        self.last(|file| {
            Some(&file.jail.network.allowed_domains).filter(|list| list.value.0.is_some())
        })
    }

    fn catalog(&self) -> &'a [Sourced<CatalogEntry>] {
        self.last(|file| file.workspace.filesystem.as_ref()).map_or(&[], |catalog| &catalog.0)
    }

    fn allowed_ids(&self) -> &'a [Sourced<String>] {
        self.last(|file| file.jail.filesystem.allow.as_ref()).map_or(&[], Vec::as_slice)
    }

    /// Each catalog entry, and where `allow` names it.
    fn entries(&self) -> impl Iterator<Item = (&'a Sourced<CatalogEntry>, Option<&'a Origin>)> {
        let ids: HashMap<_, _> =
            self.allowed_ids().iter().map(|id| (&*id.value, &id.origin)).collect();
        self.catalog().iter().map(move |entry| (entry, ids.get(entry.value.id()).copied()))
    }

    /// Catalog entries that nothing allows.
    pub(super) fn unused_roots(&self) -> Vec<Sourced<String>> {
        let unused = self.entries().filter(|(_, allowed)| allowed.is_none());
        let describe = |Sourced { value: entry, origin }: &Sourced<CatalogEntry>| {
            let path = entry.path.as_ref().and_then(|Grant(path)| path.as_ref());
            let path = path.map(|path| format!("{}, ", path.0.display())).unwrap_or_default();
            let words = format!("{:?} ({path}{})", entry.id(), entry.access.unwrap_or_default());
            Sourced::new(words, origin.clone())
        };
        unused.map(|(entry, _)| describe(entry)).collect()
    }

    /// Ids that `allow` names and the catalog lacks.
    pub(super) fn unknown_ids(&self) -> Vec<Problem> {
        let known: std::collections::HashSet<_> =
            self.catalog().iter().map(|entry| entry.value.id()).collect();
        let unknown = self.allowed_ids().iter().filter(|id| !known.contains(&*id.value));
        let problem = |Sourced { value: id, origin }: &Sourced<String>| {
            let meant = hints::nearest(id, self.catalog().iter().map(|entry| entry.value.id()));
            let hint = meant.map(|meant| format!(", did you mean {meant:?}?")).unwrap_or_default();
            let message =
                format!("workspace.filesystem has no id {:?}{hint}", hints::shortened(id));
            Problem::at(origin, Some("jail.filesystem.allow"), message)
        };
        unknown.take(100).map(problem).collect()
    }

    fn add_roots(&self, policy: &mut Policy, flags: &Flags, launcher: &Launcher) {
        let candidates: Vec<_> = (self.entries())
            .filter_map(|(entry, allowed)| {
                let (root, exists) = entry.value.root()?;
                Some((Sourced::new(root, self.later(allowed?, &entry.origin).clone()), exists))
            })
            .collect();
        let roots = candidates.iter().map(|(root, _)| root).chain(&flags.roots);
        let has_conditions = candidates.iter().any(|(_, exists)| exists.is_some());
        let ground = has_conditions.then(|| ground_with(roots, policy, launcher));
        for (root, exists) in candidates {
            let holds = exists
                .zip(ground.as_ref())
                .map_or(Ok(true), |(exists, ground)| condition::holds(exists, &root.value, ground));
            match holds {
                Ok(true) => policy.files.roots.push(root),
                Ok(false) => {}
                Err(warning) => policy.warnings.push(format!("{}: {warning}", root.origin)),
            }
        }
        policy.files.roots.extend(flags.roots.iter().cloned());
    }

    /// Of two places, the one in the later tier, which is the one to blame; else the second.
    fn later<'o>(&self, one: &'o Origin, other: &'o Origin) -> &'o Origin {
        let rank = |origin: &Origin| match origin {
            Origin::File { path, .. } => self.0.iter().rposition(|tier| *tier.path == **path),
            _ => None,
        };
        if rank(one) > rank(other) { one } else { other }
    }
}

impl CatalogEntry {
    /// The root and the path that must exist, unless it is dropped or meant for another system.
    fn root(&self) -> Option<(Root, Option<&Path>)> {
        let path = self.path.as_ref()?.0.as_ref()?;
        if self.when.os.as_ref().is_some_and(|systems| !systems.0.iter().any(|os| os.is_this_one()))
        {
            return None;
        }
        let exists = match &self.when.exists {
            Some(Grant(path)) => Some(&*path.as_ref()?.0),
            None => None,
        };
        let root = Root {
            id: self.id.clone(),
            path: path.0.clone(),
            access: self.access.unwrap_or_default(),
            optional: self.optional.unwrap_or_default(),
            draft: self.draft.unwrap_or_default(),
            description: self.description.as_ref().and_then(|Grant(text)| text.clone()),
            search: self.search,
            python_name: self.python_name.as_ref().map(|name| name.0.clone()),
            real: Some(path.real().into()),
        };
        Some((root, exists))
    }
}

/// What earlier jails could write, and this one's workspace and writable roots.
fn ground_with<'a>(
    roots: impl Iterator<Item = &'a Sourced<Root>>,
    policy: &Policy,
    launcher: &Launcher,
) -> Ground {
    let mut ground = Ground::of(launcher);
    let roots = roots.filter(|root| root.value.access == Access::ReadWrite);
    ground.now.extend(roots.map(|root| root.value.place().to_owned()));
    ground.now.extend(policy.workspace().map(Into::into));
    ground
}

fn add_profile(
    policy: &mut Policy,
    Sourced { value: profile, origin }: &Sourced<Profile>,
    flags: &Flags,
    launcher: &Launcher,
) {
    if policy.files.profiles.iter().any(|named| named.value == profile.name) {
        return;
    }
    policy.files.profiles.push(Sourced::new(profile.name.clone(), origin.clone()));
    let grants =
        profile.grants.iter().map(|grants| format!("the {} profile: {grants}", profile.name));
    policy.profile_grants.extend(grants.map(|words| Sourced::new(words, origin.clone())));
    if flags.no_network {
        return;
    }
    let ground = ground_with(policy.files.roots.iter().chain(&flags.roots), policy, launcher);
    let hosts = profiles::hosts(&profile.name, launcher, &ground);
    if !hosts.is_empty() {
        let origin = Origin::Profile(profile.name.as_str().into());
        let hosts = hosts.into_iter().map(|host| Sourced::new(host, origin.clone()));
        policy.network.allowed_domains.get_or_insert_default().extend(hosts);
    }
}

fn kept<T, U>(grants: &Grants<T>, plain: fn(&T) -> U) -> Vec<Sourced<U>> {
    let kept = grants.iter().filter_map(|Grant(grant)| grant.as_ref());
    kept.map(|grant| Sourced::new(plain(&grant.value), grant.origin.clone())).collect()
}
