//! Lets `git submodule update` work although the submodule's config is protected.
//!
//! Git rewrites `core.worktree` each time, if it is set, and stops when it cannot. The submodule's
//! `.git` file says the same, so the jail is shown the config without that setting.

use super::config;
use super::repository::CONFIG;
use crate::host::hostile;
use crate::plan::guards::Guards;
use crate::plan::survey::Survey;

pub(in crate::plan) fn supply(survey: &mut Survey, guards: &Guards) {
    let configs = guards.kept.iter().filter(|(path, guard)| {
        guard.what == CONFIG && path.ends_with("config") && path.iter().any(|it| it == "modules")
    });
    for (path, _) in configs {
        let trail = survey.resolver.follow(path);
        let entries = config::parse(&hostile::read(path).unwrap_or_default());
        let (checkout, kept): (Vec<_>, Vec<_>) =
            entries.iter().partition(|it| it.is("core", "worktree"));
        let ([checkout], Some(gitdir)) = (&checkout[..], path.parent()) else { continue };
        let checkout = checkout.path(gitdir).map(|it| gitdir.join(it));
        let dirs = checkout.and_then(|it| super::GitDirs::of(&mut survey.resolver, &it));
        if trail.links.is_empty() && dirs.is_some_and(|it| it.own.real == gitdir) {
            survey.substitute(&trail, config::write(kept.into_iter()));
        }
    }
}
