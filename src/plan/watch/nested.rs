//! Finds, after a run, the nested repositories that the plan did not know, and what changed there.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::host::hostile;
use crate::host::resolve::{Resolver, Stamp};
use crate::plan::Plan;
use crate::plan::git::inspect;
use crate::plan::git::repository::{CONFIG, Explorer, HOOKS};
use crate::plan::guards::{Duty, Guards, Listed, content_stamp};

/// A shorter run would be slowed down noticeably by any search.
const SHORTEST_RUN: Duration = Duration::from_millis(100);
/// Past this many names, the search may take a share of the run's time, up to a limit.
const NAMES_ALWAYS_READ: usize = 4096;
/// What looking through one repository counts as, since a jail can make many large ones.
const NAMES_IN_A_REPOSITORY: usize = 64;
const SHARE: u32 = 100;
const LONGEST_SEARCH: Duration = Duration::from_secs(1);

/// The files that changed during the run, and can make the host's git run a program.
pub(super) fn suspects(plan: &Plan, guards: &Guards) -> Vec<PathBuf> {
    let Some(run) = plan.began.elapsed().ok().filter(|it| *it >= SHORTEST_RUN) else {
        return Vec::new();
    };
    let deadline = Instant::now() + LONGEST_SEARCH.min(run / SHARE);
    let is_fresh = |stamp: Option<Stamp>| {
        stamp.and_then(|it| it.changed()).is_some_and(|it| it + Stamp::TICK > plan.began)
    };
    let is_open = |path: &Path| {
        plan.rules.is_writable_ground(path)
            && !path.ancestors().any(|it| guards.kept.get(it).is_some_and(|it| it.is_read_only()))
            && !plan.sources.is_lifted(path)
    };
    let mut found = Vec::new();
    for checkout in checkouts(plan, deadline) {
        let dot_git = checkout.join(".git");
        if guards.repositories.contains(&dot_git) || guards.kept.contains_key(&dot_git) {
            continue;
        }
        let Some(obeyed) = obeyed_in(&checkout, plan, &guards.repositories) else {
            found.push(dot_git);
            continue;
        };
        let changed = obeyed.into_iter().filter(|Listed { path, .. }| {
            (is_fresh(Stamp::at(path)) || is_fresh(content_stamp(path))) && is_open(path)
        });
        found.extend(
            changed
                .filter_map(|Listed { path, what, duty }| match what {
                    CONFIG => inspect::unusual(path),
                    // A folder changes with its samples too. A link in its place brings other hooks.
                    HOOKS => path.symlink_metadata().is_ok_and(|it| !it.is_dir()).then_some(path),
                    _ if path == dot_git => inspect::suspect(&checkout),
                    _ => (duty == Duty::Forbidden).then_some(path),
                })
                .filter(|it| is_open(it)),
        );
    }
    found
}

/// What git obeys in a checkout, unless that is too much to list.
fn obeyed_in(checkout: &Path, plan: &Plan, known: &HashSet<PathBuf>) -> Option<Vec<Listed>> {
    let mut explorer = Explorer {
        resolver: &mut Resolver::default(),
        home: &plan.sources.home,
        global: &plan.sources.global_git,
        is_unprotected: &|_| true,
        found: Vec::new(),
        seen: known.clone(),
        bytes_read: 0,
        registered: Vec::new(),
    };
    explorer.explore(checkout).ok().map(|()| explorer.found)
}

/// The folders with a `.git` below the writable ones, the shallowest first.
fn checkouts(plan: &Plan, deadline: Instant) -> impl Iterator<Item = PathBuf> {
    let tops = plan.sources.folders.iter().map(|(folder, _)| folder.clone());
    // A draft reports its own changes.
    let mut folders: VecDeque<_> =
        tops.filter(|it| plan.layout.overlay_above(it).is_none()).collect();
    let mut names = 0;
    std::iter::from_fn(move || {
        loop {
            let (folder, mut is_checkout) = (folders.pop_front()?, false);
            for entry in hostile::entries(&folder) {
                names += 1;
                if names > NAMES_ALWAYS_READ && Instant::now() > deadline {
                    return None;
                }
                if entry.file_name() == ".git" {
                    is_checkout = !plan.rules.grants.contains_key(&folder);
                } else if entry.file_type().is_ok_and(|it| it.is_dir()) {
                    let is_own = |it: &PathBuf| {
                        !plan.rules.grants.contains_key(it) && plan.rules.is_writable_ground(it)
                    };
                    folders.extend(Some(entry.path()).filter(is_own));
                }
            }
            if is_checkout {
                names += NAMES_IN_A_REPOSITORY;
                return Some(folder);
            }
        }
    })
}
