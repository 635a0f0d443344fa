//! What a run changed among the files that tools on the host act on.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::nested;
use crate::events::{Event, Observer};
use crate::host::hostile;
use crate::host::resolve::Stamp;
use crate::plan::Plan;
use crate::plan::git::index::gitlinks;
use crate::plan::git::inspect;
use crate::plan::guards::{self, Duty, Guards};

pub(super) fn changes(plan: &Plan, guards: &Guards, observer: &Observer) {
    let said = RefCell::new(HashSet::new());
    let report = |path: PathBuf, note: String| {
        if said.borrow_mut().insert(path.clone()) {
            observer.emit(|| Event::FileChanged { path, note });
        }
    };
    let changed = |path: PathBuf, how: &str, what: &str| {
        report(path, format!("it was {how} during the run, and {what}; review it first"));
    };
    let suspect = |path| {
        changed(path, "written in a new repository", "can make the host's git run programs");
    };
    let inspect = |checkout: &Path| inspect::suspect(checkout).into_iter().for_each(suspect);

    // A draft reports its own changes.
    let is_written = |path: &Path| plan.layout.overlay_above(path).is_none();
    for (listed, before) in guards.reported.iter().filter(|(it, _)| is_written(&it.path)) {
        let (path, now) = (&listed.path, guards::content_stamp(&listed.path));
        if now.is_none() || now == *before {
            continue;
        }
        let folder = path.parent().unwrap_or(path);
        if listed.duty == Duty::Report {
            changed(
                path.clone(),
                if before.is_some() { "changed" } else { "created" },
                listed.what,
            );
        } else if plan.sources.folders.iter().any(|(root, _)| root == folder)
            && !path.symlink_metadata().is_ok_and(|it| it.is_dir())
        {
            // The next run would take it for a linked worktree, and grant what it points to.
            match hostile::move_aside(path) {
                Ok(aside) => report(
                    path.clone(),
                    format!("it redirects git, so it was moved aside to {}", aside.display()),
                ),
                Err(error) => report(
                    path.clone(),
                    format!("it redirects git, and cannot be moved aside: {error}"),
                ),
            }
        } else {
            inspect(folder);
        }
    }

    let known = &plan.guards.repositories;
    for common in known.iter().filter(|it| plan.rules.is_writable_ground(it) && is_written(it)) {
        let is_kept =
            |path: &Path| plan.guards.kept.contains_key(path) || plan.sources.is_lifted(path);
        inspect::suspect_additions(common, known, is_kept).into_iter().for_each(suspect);
    }

    let is_listed = |path: &Path| guards.reported.iter().any(|(listed, _)| listed.path == path);
    for (folder, index) in plan.sources.folders.iter().filter(|(it, _)| is_written(it)) {
        for path in guards::agent_settings(folder)
            .filter(|it| !is_listed(it) && !plan.sources.is_lifted(it))
        {
            changed(path, "created", guards::AGENT_SETTINGS);
        }
        let Some((index, _)) = index.as_ref().filter(|(index, before)| Stamp::at(index) != *before)
        else {
            continue;
        };
        for dot_git in gitlinks(index).into_iter().map(|it| folder.join(it).join(".git")) {
            let guarded = guards.kept.contains_key(&dot_git)
                || guards.kept.contains_key(&dot_git.join("config"));
            if !guarded && !is_listed(&dot_git) {
                inspect(dot_git.parent().unwrap_or(folder));
            }
        }
    }

    for path in nested::suspects(plan, guards) {
        changed(path, "written in a nested repository", "can make the host's git run programs");
    }
}
