//! The one decision about a real path. `why`, the layout and the watcher all ask it.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::Access;
use super::denies::{Advance, Denial, Denies, DenyRule, Position};
use crate::policy::{Origin, Sourced};

/// What the file policy comes to on one host. No path in it has a link before its last name.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileRules {
    pub grants: BTreeMap<PathBuf, Granted>,
    pub denies: Denies,
    /// Where patterns carry on because a link on their way leads there.
    pub aliases: HashMap<PathBuf, Vec<Position>>,
    /// Restrictions on single paths, with everything under them.
    pub limits: HashMap<PathBuf, Limit>,
}

#[derive(Clone, Debug)]
pub(crate) struct Granted {
    pub what: Supply,
    /// Such as "the workspace".
    pub label: Sourced<&'static str>,
}

/// What the jail finds at a granted path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Supply {
    Host(Access),
    Device,
    /// A host socket at this path: the same one, or a relay.
    Socket(PathBuf),
    /// This folder of vis-jail's, in place of the host's.
    Private(PathBuf),
}

#[derive(Clone, Debug)]
pub(crate) struct Limit {
    pub denial: Denial,
    pub cause: Cause,
}

#[derive(Clone, Debug)]
pub(crate) enum Cause {
    /// This deny rule matches a link that leads here.
    Link { rule: usize, link: PathBuf },
    /// This deny rule could match inside, and the folder cannot be searched.
    Unsearchable { rule: usize },
    /// A built-in protection, and the path that `unprotect` would take to lift it.
    Protected { what: &'static str, lifted_by: Option<PathBuf> },
    /// Anything else, in words.
    Other(&'static str, Origin),
}

pub(crate) struct Ruling<'a> {
    /// What can be done to the host's file.
    pub access: Option<Access>,
    pub basis: Basis<'a>,
}

pub(crate) enum Basis<'a> {
    NotGranted,
    Grant(&'a Path, &'a Granted),
    Rule(&'a DenyRule),
    Limit(&'a Limit),
}

impl Granted {
    /// What can be done to the host's files under it.
    pub(crate) fn access(&self) -> Option<Access> {
        match self.what {
            Supply::Host(access) => Some(access),
            Supply::Device | Supply::Socket(_) => Some(Access::ReadWrite),
            Supply::Private(_) => None,
        }
    }
}

impl Denial {
    /// The most that it leaves.
    pub(crate) fn leaves(self) -> Option<Access> {
        (self == Self::Write).then_some(Access::ReadOnly)
    }
}

impl FileRules {
    /// The innermost grant decides what there is, and then any restriction can only take away.
    pub(crate) fn decide(&self, path: &Path, is_folder: bool) -> Ruling<'_> {
        let granted = match self.grant_over(path) {
            Some((root, grant)) => {
                Ruling { access: grant.access(), basis: Basis::Grant(root, grant) }
            }
            None => Ruling { access: None, basis: Basis::NotGranted },
        };
        self.restriction(path, is_folder)
            .filter(|it| it.access <= granted.access)
            .unwrap_or(granted)
    }

    /// The strongest restriction on a path, whether or not anything grants it.
    pub(crate) fn restriction(&self, path: &Path, is_folder: bool) -> Option<Ruling<'_>> {
        let by_limit = path.ancestors().filter_map(|above| self.limits.get(above));
        let by_limit = by_limit.map(|limit| (limit.denial, Basis::Limit(limit)));
        let by_rule = self.deny_rule(path, is_folder).map(|rule| (rule.denial, Basis::Rule(rule)));
        let (denial, basis) = by_limit.chain(by_rule).max_by_key(|(denial, _)| *denial)?;
        Some(Ruling { access: denial.leaves(), basis })
    }

    fn deny_rule(&self, path: &Path, is_folder: bool) -> Option<&DenyRule> {
        let mut rule = self.denies.rule_for(path, is_folder);
        for above in path.ancestors() {
            for position in self.aliases.get(above).into_iter().flatten() {
                let start = Advance { rule: None, next: position.clone() };
                let found = self.denies.follow(start, path.strip_prefix(above).ok()?, is_folder);
                rule = self.denies.stronger(rule, found.rule);
            }
        }
        rule.map(|rule| &self.denies.rules[rule])
    }

    pub(crate) fn grant_over(&self, path: &Path) -> Option<(&Path, &Granted)> {
        // Comparing bytes is far quicker than the map's own search, until there are many.
        if self.grants.len() > 64 {
            let found = path.ancestors().find_map(|above| self.grants.get_key_value(above));
            return found.map(|(root, grant)| (root.as_path(), grant));
        }
        // Parents sort first, so the last grant that holds the path is the innermost.
        let bytes = path.as_os_str().as_encoded_bytes();
        let holds = |root: &Path| {
            let rest = bytes.strip_prefix(root.as_os_str().as_encoded_bytes());
            rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'/')))
        };
        let (root, grant) = self.grants.iter().rev().find(|(root, _)| holds(root))?;
        Some((root, grant))
    }

    /// What the grants alone allow on the host's file.
    pub(crate) fn granted(&self, path: &Path) -> Option<Access> {
        self.grant_over(path)?.1.access()
    }

    pub(crate) fn is_writable_ground(&self, path: &Path) -> bool {
        self.grant_over(path)
            .is_some_and(|(_, grant)| grant.what == Supply::Host(Access::ReadWrite))
    }

    /// Adds a limit, unless the path has one that is as strong.
    pub(crate) fn limit(&mut self, path: PathBuf, denial: Denial, cause: Cause) {
        if self.limits.get(&path).is_none_or(|limit| limit.denial < denial) {
            self.limits.insert(path, Limit { denial, cause });
        }
    }
}
