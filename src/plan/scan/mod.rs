//! Finds what the deny patterns match: one walk for all of them, and only where one could match.

pub(super) mod index;
mod pool;
mod walk;

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::FileType;

use super::covers::Wanted;
use super::layout::CoverKind;
use super::system;
use crate::host::hostile;
use crate::host::resolve::{Link, Resolver, kind_of};
use crate::policy::Origin;
use crate::policy::files::Access;
use crate::policy::files::denies::{Advance, Denial, Position};
use crate::policy::files::rules::{Cause, FileRules, Limit, Supply};
use walk::{Findings, Walker};

/// A folder inside a grant, and how far the patterns have come there.
#[derive(Clone, Debug)]
pub(super) struct Spot {
    pub path: PathBuf,
    pub at: Position,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// What the patterns match by name, and the links that they pass through.
    pub wanted: Vec<Wanted>,
    /// What they restrict in other ways. These paths need not exist.
    pub limits: Vec<(PathBuf, Limit)>,
    pub aliases: HashSet<(PathBuf, Position)>,
    /// A new index, if it would save more than it costs to write.
    pub index: Option<Vec<u8>>,
    pub folders: usize,
}

/// Called before a folder is searched. It gives false to leave the folder out.
pub(super) type Hook<'a> = &'a (dyn Fn(&Spot) -> bool + Sync);

pub(super) struct Scan<'a> {
    walker: Walker<'a>,
    hook: Option<Hook<'a>>,
    spots: Vec<Spot>,
    found: Findings<'a>,
    outcome: Outcome,
}

impl<'a> Scan<'a> {
    /// With a hook, the scan serves the watcher: it uses one thread, and gives only what changed.
    pub(super) fn new(rules: &'a FileRules, index: &'a [u8], hook: Option<Hook<'a>>) -> Self {
        let hidden = rules.limits.iter().filter(|(_, limit)| {
            limit.denial == Denial::Read && matches!(limit.cause, Cause::Other(..))
        });
        let stops = rules.grants.keys().chain(hidden.map(|(path, _)| path));
        let walker = Walker {
            rules,
            records: index::open(&rules.denies, index),
            stops: stops.map(|path| path.as_os_str()).collect(),
            only_changes: hook.is_some(),
            began: SystemTime::now(),
        };
        Self {
            walker,
            hook,
            spots: Vec::new(),
            found: Findings::default(),
            outcome: Outcome::default(),
        }
    }

    pub(super) fn everywhere(mut self) -> Outcome {
        self.enter(Path::new("/"), &self.walker.rules.denies.start().next);
        self.run()
    }

    /// Searches the given names, and what lies under them.
    pub(super) fn only(mut self, names: &[(Spot, OsString)]) -> Outcome {
        for (spot, name) in names {
            if self.walker.look_up(spot, name, &mut self.spots, &mut self.found).is_err() {
                self.spots.push(spot.clone());
            }
        }
        self.run()
    }

    fn run(mut self) -> Outcome {
        let mut all = Vec::new();
        let mut resolver = Resolver::default();
        loop {
            let (walker, hook) = (&self.walker, self.hook);
            let mut round =
                pool::run(std::mem::take(&mut self.spots), hook.is_none(), |spot, next, found| {
                    if hook.is_none_or(|hook| hook(&spot)) {
                        walker.visit(&spot, next, found);
                    }
                });
            round.push(std::mem::take(&mut self.found));
            for (link, at) in round.iter_mut().flat_map(|found| found.links.drain(..)) {
                self.follow_link(&mut resolver, &link, &at);
            }
            all.extend(round);
            if self.spots.is_empty() && self.found.links.is_empty() {
                return self.conclude(all);
            }
        }
    }

    /// Queues the granted folders at and under a real path.
    fn enter(&mut self, path: &Path, at: &Position) {
        let rules = self.walker.rules;
        let start = || Advance { rule: None, next: at.clone() };
        let is_host = |supply: &Supply| matches!(supply, Supply::Host(_));
        let below =
            rules.grants.iter().filter(|(root, grant)| is_host(&grant.what) && *root != path);
        let below = below.filter_map(|(root, _)| {
            Some((
                root.as_path(),
                rules.denies.follow(start(), root.strip_prefix(path).ok()?, true),
            ))
        });
        for (root, Advance { rule, next }) in below.chain([(path, start())]) {
            let denial = rule.map(|rule| rules.denies.rules[rule].denial);
            let at = match denial
                .map_or(rules.granted(root), |it| it.leaves().min(rules.granted(root)))
            {
                Some(Access::ReadWrite) => next,
                Some(Access::ReadOnly) => rules.denies.for_reading(&next),
                None => continue,
            };
            if rules.denies.is_pending(&at) {
                self.spots.push(Spot { path: root.into(), at });
            }
        }
        if rules.granted(path).is_none() {
            self.look_for_links(path, at);
        }
    }

    /// Outside the grants only links matter, since one may lead a pattern into a grant.
    fn look_for_links(&mut self, folder: &Path, at: &Position) {
        let rules = self.walker.rules;
        let names: Vec<OsString> = match rules.denies.fixed_names(at) {
            Some(names) => names.into_iter().map(OsStr::to_owned).collect(),
            None => hostile::entries(folder).map(|entry| entry.file_name()).collect(),
        };
        for name in names {
            let path = folder.join(&name);
            match rustix::fs::lstat(&path).as_ref().map(kind_of) {
                Ok(FileType::Symlink) => self.found.links.push((path, at.clone())),
                Ok(FileType::Directory) if rules.granted(&path).is_none() => {
                    let leads_to_a_grant = rules.grants.keys().any(|root| root.starts_with(&path));
                    let at = if leads_to_a_grant { at.clone() } else { rules.denies.anchored(at) };
                    let step = rules.denies.advance(&at, &name, true);
                    if step.rule.is_none() && rules.denies.is_pending(&step.next) {
                        self.look_for_links(&path, &step.next);
                    }
                }
                _ => {}
            }
        }
    }

    /// A pattern that names a link holds for what the link leads to, and the link stays in place.
    fn follow_link(&mut self, resolver: &mut Resolver, link: &Path, at: &Position) {
        let denies = &self.walker.rules.denies;
        let trail = resolver.follow(link);
        let name = link.file_name().unwrap_or_default();
        let Advance { rule, next } = denies.advance(at, name, trail.is_folder());
        // One such link, shipped in a repository, would otherwise stop every command.
        let swallows_all = link.starts_with(&trail.real)
            || system::FOLDERS
                .iter()
                .chain(system::BIN_FOLDERS)
                .any(|it| Path::new(it).starts_with(&trail.real));
        let mut matters = false;
        if let Some(rule) = rule.filter(|_| !swallows_all) {
            let (denial, cause) =
                (denies.rules[rule].denial, Cause::Link { rule, link: link.into() });
            self.outcome.limits.push((trail.real.clone(), Limit { denial, cause }));
            matters = true;
        } else if rule.is_some_and(|rule| denies.rules[rule].denial == Denial::Read) {
            self.outcome.wanted.push(Wanted::new(link.into(), CoverKind::Hidden));
        }
        if trail.is_folder()
            && denies.is_pending(&next)
            && (!swallows_all || rule.is_none() && denies.concerns(at, name))
            && denies.follow(denies.start(), &trail.real, true).next != next
        {
            matters = true;
            if self.outcome.aliases.insert((trail.real.clone(), next.clone())) {
                self.enter(&trail.real, &next);
            }
        }
        if matters {
            let pin = |link: Link| Wanted::new(link.path, CoverKind::Pinned);
            self.outcome.wanted.extend(trail.links.into_iter().map(pin));
        }
    }

    fn conclude(self, all: Vec<Findings>) -> Outcome {
        let (rules, mut outcome) = (self.walker.rules, self.outcome);
        let denies = &rules.denies;
        let fresh: usize = all.iter().map(|found| found.fresh_count).sum();
        outcome.folders = all.iter().map(|found| found.folders).sum();
        if fresh > 16 + outcome.folders / 100 {
            let records =
                all.iter().flat_map(|it| it.kept.iter().copied().chain([it.fresh.as_slice()]));
            outcome.index = Some(index::seal(denies, records.collect::<Vec<_>>().concat()));
        }
        for found in all {
            outcome.wanted.extend(found.matches.into_iter().map(|(path, rule)| {
                // Pins cost as much as covers, and `**/name` holds wherever the folder goes.
                let floats = rules.grant_over(&path).is_some_and(|(root, _)| {
                    denies.matches_anywhere(rule, root) && !denies.ties_down(&path, root)
                }) && (outcome.aliases.is_empty()
                    || denies.rule_for(&path, true) == Some(rule));
                Wanted { path, kind: denies.rules[rule].denial.into(), pin_parents: !floats }
            }));
            outcome.limits.extend(found.unsearchable.into_iter().map(|(path, rule)| {
                (
                    path,
                    Limit {
                        denial: denies.rules[rule].denial,
                        cause: Cause::Unsearchable { rule },
                    },
                )
            }));
            // While a jail runs, a new socket is most likely its own.
            let sockets = found.sockets.into_iter().filter(|_| self.hook.is_none());
            outcome.limits.extend(
                sockets.filter(|it| !rules.grants.contains_key(it) && is_served(it)).map(|path| {
                    let cause = Cause::Other(
                        "it is a host socket that `sockets` does not list",
                        Origin::BuiltIn,
                    );
                    (path, Limit { denial: Denial::Read, cause })
                }),
            );
        }
        outcome
    }
}

/// A stale socket stays as it is, so that a server can replace it. A datagram probe tells the two
/// apart without the server noticing.
fn is_served(socket: &Path) -> bool {
    let probe = UnixDatagram::unbound().and_then(|probe| probe.connect(socket));
    !probe.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
}
