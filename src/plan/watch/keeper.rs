//! Answers a change on the host: covers the path again, or moves a redirect aside.

use std::collections::HashSet;
use std::collections::btree_map::Entry;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Enforcer;
use crate::events::{Event, Observer};
use crate::host::hostile;
use crate::host::resolve::{self, Resolver, Stamp};
use crate::plan::Plan;
use crate::plan::covers::{self, Wanted};
use crate::plan::git::repository;
use crate::plan::guards::{Guard, Guards, Response};
use crate::plan::layout::CoverKind;
use crate::plan::scan::Outcome;
use crate::policy::files::rules::Ruling;

/// An install can bring hundreds of matching files.
const MOST_REPORTS: usize = 20;

pub(super) struct Keeper {
    pub plan: Arc<Plan>,
    pub guards: Guards,
    pub observer: Observer,
    pub jail_has_ended: bool,
    /// Set when the guards have changed, so that other folders may need watching.
    pub has_new_guards: bool,
    enforcer: Arc<dyn Enforcer>,
    reported: HashSet<PathBuf>,
}

impl Keeper {
    pub(super) fn new(plan: Arc<Plan>, enforcer: Arc<dyn Enforcer>, observer: Observer) -> Self {
        let (guards, reported) = (plan.guards.clone(), HashSet::new());
        Self {
            plan,
            guards,
            observer,
            jail_has_ended: false,
            has_new_guards: false,
            enforcer,
            reported,
        }
    }

    pub(super) fn check_all(&mut self) {
        self.check(self.guards.kept.keys().cloned().collect(), false);
    }

    /// `arrived` says that the paths are new for certain. Otherwise their stamps tell.
    pub(super) fn check(&mut self, paths: Vec<PathBuf>, arrived: bool) {
        if self.enforcer.judges_by_path() {
            self.admit_what_the_host_made(&paths);
        }
        let is_intruder = |path: &&PathBuf| {
            self.guards.kept.get(*path).is_some_and(|it| it.response == Response::MoveAside)
                && !rustix::fs::lstat(*path).is_err_and(|error| error == rustix::io::Errno::NOENT)
        };
        let intruders: Vec<_> = paths.iter().filter(is_intruder).cloned().collect();
        self.cover_again(&paths, arrived);
        if intruders.is_empty() {
            return;
        }
        // The host's git writes its config first, so a look at that now may account for them.
        let configs = self.guards.kept.iter().filter(|(_, it)| it.what == repository::CONFIG);
        self.cover_again(&configs.map(|(path, _)| path.clone()).collect::<Vec<_>>(), false);
        let guards = intruders.iter().filter_map(|path| self.guards.kept.get_key_value(path));
        for (path, guard) in guards.filter(|(_, it)| it.response == Response::MoveAside) {
            if let Err(error) = move_aside(path, guard, &self.plan, &self.observer) {
                self.give_up(format!(
                    "cannot move {} aside, and git would obey it: {error}",
                    path.display()
                ));
            }
        }
    }

    /// Where the backend keeps the jail from making a planned path, only the host can have.
    fn admit_what_the_host_made(&mut self, paths: &[PathBuf]) {
        for path in paths.iter().filter(|it| self.plan.guards.kept.contains_key(*it)) {
            if let Some(guard) = self.guards.kept.get_mut(path) {
                guard.admit();
            }
        }
    }

    fn cover_again(&mut self, paths: &[PathBuf], arrived: bool) {
        let (mut wanted, mut replaced, mut names_more) = (Vec::new(), Vec::new(), false);
        for path in paths {
            let Some(guard) = self.guards.kept.get_mut(path) else { continue };
            let Response::Cover(kind) = guard.response else { continue };
            let (before, now) = (guard.stamp, Stamp::at(path));
            if now.is_none() || now == before && !arrived {
                continue;
            }
            guard.stamp = now;
            // A new hooks folder may hold links to scripts, which need covers of their own.
            names_more |= guard.what == repository::CONFIG
                || guard.what == repository::HOOKS && before.is_none();
            wanted.extend(self.covers_for(path, kind));
            if arrived || before.map(|it| it.inode) != now.map(|it| it.inode) {
                replaced.push(path.clone());
            }
        }
        self.cover(wanted);
        replaced.into_iter().for_each(|path| self.report(path));
        if names_more {
            self.list_guards_again();
        }
    }

    /// What is there now may be a link, and then what it leads to needs the cover.
    fn covers_for(&self, path: &Path, kind: CoverKind) -> Vec<Wanted> {
        let (trail, rules) = (resolve::follow(path), &self.plan.rules);
        let pins = trail.links.into_iter().map(|link| Wanted::new(link.path, CoverKind::Pinned));
        // In a read-only folder the link is the host's, and may name a multi-call binary.
        let passes_on = kind != CoverKind::Pinned
            && trail.kind.is_some()
            && rules.is_writable_ground(path)
            && !rules.grants.contains_key(&trail.real);
        let covered = if trail.real == path || passes_on {
            Some(trail.real)
        } else {
            (kind == CoverKind::Hidden).then(|| path.into())
        };
        pins.chain(covered.map(|path| Wanted::new(path, kind))).collect()
    }

    /// Covers what a scan has found. `arrived` says that all of it is new.
    pub(super) fn absorb(&mut self, outcome: Outcome, arrived: bool) {
        let matches = outcome
            .wanted
            .iter()
            .filter(|it| it.kind != CoverKind::Pinned)
            .map(|it| it.path.clone());
        let matches: Vec<_> = matches.collect();
        self.cover(outcome.wanted);
        let fresh: Vec<_> = matches.into_iter().filter(|it| self.is_new(it, arrived)).collect();
        fresh.into_iter().for_each(|path| self.report(path));

        let mut added = Vec::new();
        for (path, limit) in outcome.limits {
            let guard = Guard { stamp: None, ..Guard::for_limit(&path, limit.denial) };
            if self.plan.rules.granted(&path) > limit.denial.leaves()
                && self.guards.strengthen(&path, guard)
            {
                added.push(path);
            }
        }
        self.has_new_guards |= !added.is_empty();
        self.check(added, false);
    }

    /// A file whose folder was only renamed is not new.
    fn is_new(&self, path: &Path, arrived: bool) -> bool {
        let covers = &self.plan.layout.covers;
        let is_covered = |path: &Path| {
            let place = covers.binary_search_by(|it| it.path.as_path().cmp(path));
            place.is_ok_and(|at| covers[at].kind != CoverKind::Pinned)
        };
        let changed = Stamp::at(path).and_then(|it| it.changed());
        if arrived || !path.ancestors().any(is_covered) {
            changed.is_some_and(|it| it + Stamp::TICK > self.plan.began)
        } else {
            path.is_file() && changed.is_some_and(|it| it > self.plan.began)
        }
    }

    /// The host's new config may name other hooks, includes or submodules.
    fn list_guards_again(&mut self) {
        let now = match self.plan.sources.guards(&mut Resolver::default(), &self.plan.rules) {
            Ok(now) => now,
            Err(error) => return self.give_up(error.to_string()),
        };
        // A submodule that the host has just registered is about to get its `.git`.
        for path in &now.registered_submodules {
            let awaits_it = |guard: &Guard| {
                guard.response == Response::MoveAside
                    && (guard.what == repository::SUBMODULE || path.ends_with(".git"))
            };
            if self.guards.kept.get(path).is_some_and(awaits_it) {
                self.guards.kept.remove(path);
                self.guards
                    .reported
                    .extend(now.reported.iter().find(|it| it.0.path == *path).cloned());
            }
        }
        let mut wanted = Vec::new();
        // Its git directory may be half made, so what that lacks is let in, and looked over at exit.
        let known = &self.plan.guards.repositories;
        let new: Vec<_> =
            now.registered_submodules.iter().filter(|it| !known.contains(*it)).collect();
        for (path, mut guard) in now.kept {
            if guard.response == Response::MoveAside && new.iter().any(|it| path.starts_with(it)) {
                continue;
            }
            if let Entry::Vacant(vacant) = self.guards.kept.entry(path) {
                // The host is about to make what it has just named. Moving that aside would keep
                // nothing out, since the jail was free to write there until now.
                guard.admit();
                wanted.extend(guard.wanted(vacant.key()));
                vacant.insert(guard);
                self.has_new_guards = true;
            }
        }
        self.cover(wanted);
    }

    fn cover(&self, wanted: Vec<Wanted>) {
        if self.jail_has_ended || wanted.is_empty() {
            return;
        }
        let covers = covers::covers(&self.plan.rules, wanted);
        if let (Some(first), Err(error)) = (covers.last(), self.enforcer.cover(&covers)) {
            self.enforcer.stop(format!("cannot cover {} again: {error}", first.path.display()));
        }
    }

    fn report(&mut self, path: PathBuf) {
        let is_planned = self.plan.guards.kept.contains_key(&path)
            || self.plan.rules.restriction(&path, path.is_dir()).is_some();
        if self.reported.len() > MOST_REPORTS
            || self.enforcer.judges_by_path() && is_planned && resolve::follow(&path).real == path
            || !self.plan.rules.is_writable_ground(&path)
            || self.plan.layout.overlay_above(&path).is_some()
            || !self.reported.insert(path.clone())
        {
            return;
        }
        if self.reported.len() > MOST_REPORTS {
            return self.observer.warn(
                "more denied or protected files were created or replaced; each is covered again",
            );
        }
        let note = "it is denied or protected, and was created or replaced during the run; \
                    the command could have written it before it was covered again";
        self.observer.emit(|| Event::FileChanged { path, note: note.into() });
    }

    pub(super) fn give_up(&self, reason: String) {
        if self.jail_has_ended { self.observer.warn(reason) } else { self.enforcer.stop(reason) }
    }
}

/// Moves aside whatever has appeared at a path that git would obey, or the link that leads off it.
pub(in crate::plan) fn move_aside(
    path: &Path,
    guard: &Guard,
    plan: &Plan,
    observer: &Observer,
) -> io::Result<()> {
    // Under a draft, only the host can have made it.
    if plan.layout.overlay_above(path).is_some() {
        return Ok(());
    }
    let mut trail = resolve::follow(path);
    // Each round opens one more folder, unless the jail keeps locking them.
    for _ in path.ancestors() {
        let locked = trail
            .blocked_at
            .as_ref()
            .filter(|it| trail.links.is_empty() && plan.rules.is_writable_ground(it));
        let Some(locked) = locked else { break };
        hostile::unlock(locked)?;
        trail = resolve::follow(path);
    }
    let Some(intruder) = trail.stops().next().filter(|_| !trail.is_absent()) else { return Ok(()) };
    // A jail can name any path in a git config of its own, and move a denied file's folder there.
    let moved = match plan.rules.restriction(intruder, true) {
        Some(Ruling { access: None, .. }) => hostile::move_aside_whole(intruder),
        _ => hostile::move_aside(intruder),
    };
    let aside = match moved {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        other => other?,
    };
    let lift = guard.lifted_by.as_ref().map(|it| {
        format!("; to allow it, add \"{}\" to jail.filesystem.unprotect", plan.as_pattern(it))
    });
    let aside =
        intruder.parent().and_then(|it| aside.strip_prefix(it).ok()).unwrap_or(&aside).display();
    let note = format!(
        "the host's git would obey it, so it was moved aside to {aside}{}",
        lift.unwrap_or_default()
    );
    observer.emit(|| Event::FileChanged { path: intruder.into(), note });
    Ok(())
}
