//! The user's global git config: readable in the jail, less any credentials in it.

use std::path::{Path, PathBuf};

use super::config::{self, ConfigFile, Entry};
use crate::error::Error;
use crate::plan::profiles::settings::{
    mentions_a_credential, names_a_credential, without_credentials,
};
use crate::plan::survey::Survey;
use crate::policy::Origin;

/// Settings that name a file or folder which git reads.
const NAMES_A_PATH: &[(&str, &str)] = &[
    ("core", "excludesfile"),
    ("core", "attributesfile"),
    ("core", "hookspath"),
    ("commit", "template"),
    ("init", "templatedir"),
];
const LABEL: &str = "the global git config";

/// Grants the global files. Gives them and the system's, absent ones too.
pub(in crate::plan) fn grant(survey: &mut Survey) -> Result<Vec<ConfigFile>, Error> {
    let launcher = &survey.policy.launcher;
    let from_variable =
        |name| launcher.variable(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let usual_folder = launcher.home.join(".config/git");
    let folder = from_variable("XDG_CONFIG_HOME").map_or(usual_folder.clone(), |it| it.join("git"));
    let mut paths =
        vec!["/etc/gitconfig".into(), folder.join("config"), launcher.home.join(".gitconfig")];
    if let Some(path) = from_variable("GIT_CONFIG_GLOBAL") {
        survey.set_variable("GIT_CONFIG_GLOBAL", &path);
        paths.push(path);
    }

    let files = config::load(&mut survey.resolver, &launcher.home, paths)?;
    let mut offered = vec![false; files.len()];
    for (place, file) in files.iter().enumerate() {
        let named_safely = file
            .included_by
            .is_none_or(|by| offered[by] && may_name(survey, &files[by], &file.trail.real));
        offered[place] = named_safely && offer_file(survey, file);
        let named = file
            .entries
            .iter()
            .filter(|it| NAMES_A_PATH.iter().any(|(section, key)| it.is(section, key)));
        for path in named.filter_map(|it| it.path(&launcher.home)).filter(|it| it.is_absolute()) {
            let trail = survey.resolver.follow(&path);
            if offered[place] && may_name(survey, file, &trail.real) {
                survey.offer(&path, LABEL, &Origin::BuiltIn);
            }
        }
    }

    if survey.resolver.follow(&folder).is_folder() {
        for name in ["ignore", "attributes"] {
            survey.offer(&folder.join(name), LABEL, &Origin::BuiltIn);
        }
        // The jail is not given XDG_CONFIG_HOME, so git looks in the usual place.
        for name in ["config", "ignore", "attributes"].iter().filter(|_| folder != usual_folder) {
            survey.link_in_home(&usual_folder.join(name), folder.join(name));
        }
    }
    Ok(files)
}

fn offer_file(survey: &mut Survey, file: &ConfigFile) -> bool {
    let trail = &file.trail;
    let plausible = survey.ground.planted_link(trail).is_none() || is_named_for_git(&trail.real);
    if !trail.is_file() || !plausible || survey.is_denied(trail) {
        return false;
    }
    let is_system = survey.rules.granted(&trail.real).is_some();
    if is_system || !file.entries.iter().any(holds_a_credential) && !has_a_secret_comment(file) {
        return survey.offer_end(trail, LABEL, &Origin::BuiltIn);
    }
    let safe = !survey.is_off_limits(&trail.real);
    if safe {
        survey.substitute(
            trail,
            config::write(file.entries.iter().filter(|it| !holds_a_credential(it))),
        );
    }
    safe
}

/// Every jail protects these files. But one that lies in a dotfiles repository may have been
/// written before it became part of the config, so it may only name files that are plainly git's.
fn may_name(survey: &Survey, file: &ConfigFile, named: &Path) -> bool {
    !survey.ground.touches(&file.trail) || is_named_for_git(named)
}

fn is_named_for_git(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let in_git_folder = path.parent().is_some_and(|folder| folder.ends_with("git"));
    let known = ["gitconfig", "gitignore", "gitattributes", "gitmessage"]
        .iter()
        .any(|it| name.contains(it));
    (known || in_git_folder && path.is_file()) && !name.contains("credential")
}

fn holds_a_credential(entry: &Entry) -> bool {
    let secret_text = |text: &[u8]| {
        let text = String::from_utf8_lossy(text);
        text.contains("password=")
            || text.contains('@') && (entry.key == "proxy" || without_credentials(&text) != text)
    };
    ["pass", "key", "pat"].contains(&&*entry.key)
        || names_a_credential(&entry.key)
        || entry.value.as_deref().into_iter().chain(entry.subsection.as_deref()).any(secret_text)
}

/// An old token is often only commented out.
fn has_a_secret_comment(file: &ConfigFile) -> bool {
    let text = String::from_utf8_lossy(&file.content);
    text.lines().filter_map(|it| it.split_once(['#', ';'])).any(|(_, it)| mentions_a_credential(it))
}
