//! Gathers every restriction that the user wrote: patterns, gitignore files and programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::survey::Survey;
use super::system;
use crate::error::Error;
use crate::host::hostile;
use crate::host::resolve::Trail;
use crate::policy::files::denies::{Denial, Denies, DenyRule};
use crate::policy::files::rules::Cause;
use crate::policy::files::{DenyList, PathPattern, Program};
use crate::policy::{Origin, Sourced};

/// Every name in a walk is tried against each pattern.
const MOST_LINES: usize = 10_000;

pub(super) fn gather(survey: &mut Survey) -> Result<(), Error> {
    let files = &survey.policy.files;
    for list in &files.deny_read {
        survey.rules.denies.add("deny_read", Denial::Read, list);
    }
    for list in &files.deny_write {
        survey.rules.denies.add("deny_write", Denial::Write, list);
    }
    for Sourced { value: path, origin } in &files.deny_read_from {
        let trail = survey.resolver.follow(path);
        if trail.is_absent() {
            // A global file names it for every project, and most will not have it.
            let vis = survey.policy.launcher.home.join(".vis");
            if !matches!(origin, Origin::File { path, .. } if path.starts_with(vis)) {
                survey
                    .observer
                    .warn(format!("deny_read_from {} ({origin}) does not exist", path.display()));
            }
            continue;
        }
        let folder = survey.resolver.follow(path.parent().unwrap_or(path)).real;
        let list =
            read_gitignore(path, &trail, &folder).map_err(|problem| Error::Unenforceable {
                what: format!("deny_read_from {} ({origin}): {problem}", path.display()),
                fix: "correct that file, or take it out of deny_read_from".into(),
            })?;
        survey.rules.denies.add("deny_read_from", Denial::Read, &list);
    }
    warn_of_idle_exceptions(survey);
    refuse_hiding_in_proc(survey)
}

/// `/proc` is no grant, so nothing in it is covered. What is absent or closed needs no cover.
fn refuse_hiding_in_proc(survey: &Survey) -> Result<(), Error> {
    let rules = survey.rules.denies.rules.iter().filter(|rule| rule.denial == Denial::Read);
    for rule in rules.filter(|rule| !rule.pattern.value.exception) {
        let path = rule.pattern.value.fixed_prefix();
        if path.starts_with("/proc")
            && rustix::fs::access(&path, rustix::fs::Access::READ_OK).is_ok()
        {
            return Err(Error::Unenforceable {
                what: format!("{} \"{}\" ({}): nothing in /proc can be hidden", rule.key, rule.pattern.value, rule.pattern.origin),
                fix: "take it out; with namespaces, /proc shows only the jail's own processes and network".into(),
            });
        }
    }
    Ok(())
}

/// Call it once the grants and the limits are known.
pub(super) fn require_readable_lists(survey: &mut Survey) -> Result<(), Error> {
    for Sourced { value: path, origin } in &survey.policy.files.deny_read_from {
        let trail = survey.resolver.follow(path);
        if !trail.is_absent() && is_kept_from(origin, path, &trail.real, survey) {
            return Err(Error::Unenforceable {
                what: format!(
                    "deny_read_from {} ({origin}): the jail may not read it",
                    path.display()
                ),
                fix: "name that file in your global config instead".into(),
            });
        }
    }
    Ok(())
}

/// Whether a project names a file that its commands could then guess, line by line.
fn is_kept_from(origin: &Origin, named: &Path, file: &Path, survey: &Survey) -> bool {
    let Origin::File { path: config, .. } = origin else { return false };
    let (launcher, denies) = (&survey.policy.launcher, &survey.rules.denies);
    let folder = config.parent().unwrap_or(config);
    let is_projects =
        survey.ground.over(config).is_some() || launcher.start_dir.starts_with(folder);
    let is_others = |rule: &&DenyRule| {
        let is_own = matches!(&rule.pattern.origin, Origin::File { path, .. } if path == config || **path == *named);
        rule.denial == Denial::Read && !is_own
    };
    let others = Denies { rules: denies.rules.iter().filter(is_others).cloned().collect() };
    let mut limits = file.ancestors().filter_map(|above| survey.rules.limits.get(above));
    let is_hidden =
        others.rule_for(file, false).is_some() || limits.any(|it| it.denial == Denial::Read);
    is_projects
        && !config.starts_with(launcher.home.join(".vis"))
        && (is_hidden || !file.starts_with(folder) && survey.rules.granted(file).is_none())
}

fn read_gitignore(path: &Path, trail: &Trail, folder: &Path) -> Result<DenyList, String> {
    let content = hostile::read(&trail.real).map_err(|error| error.to_string())?;
    let text = String::from_utf8(content).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or("it is not UTF-8 text")?;
    let path = std::sync::Arc::<Path>::from(path);
    let mut list = DenyList::new();
    for (text, line) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        let pattern = PathPattern::parse_gitignore(text, folder)
            .map_err(|it| format!("line {line}: {it}"))?;
        list.extend(pattern.map(|it| Sourced::new(it, Origin::File { path: path.clone(), line })));
        if list.len() > MOST_LINES {
            return Err(format!("it has more than {MOST_LINES} patterns"));
        }
    }
    Ok(list)
}

/// A folder is hidden whole, so nothing inside it can be excepted.
fn warn_of_idle_exceptions(survey: &Survey) {
    let denies = &survey.rules.denies;
    for exception in
        denies.rules.iter().filter(|it| it.pattern.value.exception && it.key != "deny_read_from")
    {
        let path = exception.pattern.value.fixed_prefix();
        let around = path.parent().and_then(|parent| denies.rule_for(parent, true));
        if let Some(rule) =
            around.map(|it| &denies.rules[it]).filter(|it| it.list == exception.list)
        {
            let (Sourced { value, origin }, folder) = (&exception.pattern, &rule.pattern.value);
            survey.observer.warn(format!(
                "\"{value}\" ({origin}) has no effect, since \"{folder}\" denies the folder around it \
                 as a whole; deny what the folder holds instead, as in \"folder/*\""
            ));
        }
    }
}

pub(super) fn hide_programs(survey: &mut Survey, search_path: &[PathBuf]) {
    for Sourced { value: program, origin } in &survey.policy.files.deny_exec {
        let folders = search_path
            .iter()
            .map(PathBuf::as_path)
            .chain(system::BIN_FOLDERS.iter().map(Path::new));
        let paths = match program {
            Program::Name(name) => folders.map(|folder| folder.join(name)).collect(),
            Program::Path(path) => vec![path.clone()],
        };
        for path in paths {
            let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { continue };
            let trail = survey.resolver.follow(&path);
            if trail.is_file() {
                let same = trail.real.file_name().is_some_and(|real| is_version_of(real, name));
                let hidden =
                    if same { trail.real } else { survey.resolver.follow(folder).real.join(name) };
                survey.rules.limit(
                    hidden,
                    Denial::Read,
                    Cause::Other("deny_exec names it", origin.clone()),
                );
            }
        }
    }
}

/// `python3.13` is `python3`, and `nc.openbsd` is `nc`. Under any other name a link may lead to a
/// multi-call binary, and then only the link is hidden.
fn is_version_of(real: &OsStr, name: &OsStr) -> bool {
    let rest = real.as_encoded_bytes().strip_prefix(name.as_encoded_bytes());
    rest.is_some_and(|rest| rest.first().is_none_or(|next| *next == b'.'))
}
