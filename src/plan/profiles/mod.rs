//! Toolchain profiles: the folders, variables and registries that each toolchain needs.

mod format;
mod search_path;
pub(super) mod settings;
pub(super) mod toml_settings;

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::roots::{self, Special};
use super::survey::Survey;
use crate::host::ground::Ground;
use crate::host::hostile;
use crate::host::resolve::{self, Resolver, Trail};
use crate::policy::files::wildcard::Wildcard;
use crate::policy::network::HostPattern;
use crate::policy::{Launcher, Origin};
use format::{Format, Profile, Settings};
use search_path::SearchPath;

/// Where the carried-over settings files lie in the jail.
const SETTINGS_FOLDER: &str = "/run/vis-jail/settings";

type Profiles = Vec<(String, Profile)>;

fn built_in() -> Profiles {
    postcard::from_bytes(include_bytes!(concat!(env!("OUT_DIR"), "/toolchains.bin")))
        .expect("the build script wrote this table")
}

/// The built-in profiles and the user's. One of the user's adds to a built-in one of its name.
fn all(launcher: &Launcher, ground: &Ground, mut problem: impl FnMut(&str, String)) -> Profiles {
    let mut profiles = built_in();
    let mut files: Vec<_> =
        hostile::entries(&launcher.home.join(".vis/profiles")).map(|it| it.path()).collect();
    files.sort();
    for path in
        files.iter().filter(|it| it.extension().is_some_and(|it| it == "yml" || it == "yaml"))
    {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        match read_profile(path, launcher, ground) {
            Ok(mut profile) => {
                if let Some((_, known)) = profiles.iter().find(|(known, _)| *known == name) {
                    profile.programs.extend(known.programs.iter().cloned());
                }
                profiles.push((name.into(), profile));
            }
            Err(error) => {
                problem(&name, format!("the profile {} cannot be used: {error}", path.display()))
            }
        }
    }
    profiles
}

fn read_profile(path: &Path, launcher: &Launcher, ground: &Ground) -> Result<Profile, String> {
    // No jail can write this folder, even where it can write around it. A link may lead out of it.
    let trail = resolve::follow(path);
    if !trail.real.starts_with(resolve::follow(&launcher.home.join(".vis")).real.join("profiles"))
        && ground.touches(&trail)
    {
        return Err("it links to a folder that a jail can write".into());
    }
    let content = hostile::read(&trail.real).map_err(|error| error.to_string())?;
    let profile: Option<Profile> =
        serde_saphyr::from_slice(&content).map_err(|error| error.to_string())?;
    Ok(profile.unwrap_or_default())
}

fn named(name: &str, launcher: &Launcher, ground: &Ground) -> Result<Vec<Profile>, String> {
    let mut problem = None;
    let profiles = all(launcher, ground, |broken, error| {
        problem = problem.take().or((broken == name).then_some(error))
    });
    let (found, others): (Vec<_>, Vec<_>) =
        profiles.into_iter().partition(|(known, _)| known == name);
    if found.is_empty() && problem.is_none() {
        let known: Vec<_> = others.into_iter().map(|(name, _)| name).collect();
        problem =
            Some(format!("there is no profile \"{name}\"; the profiles are {}", known.join(", ")));
    }
    problem.map_or(Ok(found.into_iter().map(|(_, profile)| profile).collect()), Err)
}

/// The hosts that naming a profile allows: its public registry, and those that the user configured.
pub(crate) fn hosts(name: &str, launcher: &Launcher, ground: &Ground) -> Vec<HostPattern> {
    let mut hosts = Vec::new();
    for profile in named(name, launcher, ground).unwrap_or_default() {
        let usable = |trail: &Trail| !ground.touches(trail);
        let files = profile.settings.iter().filter_map(|it| {
            read_settings(it, &profile, launcher, &mut Resolver::default(), usable)
        });
        let variables = registry_variables(&profile, launcher).map(|(_, value)| value);
        let configured: Vec<_> = files.chain(variables).collect();
        let configured = configured
            .iter()
            .flat_map(|text| settings::hosts_in(text))
            .map(|host| format!("={host}"));
        hosts.extend(configured.chain(profile.hosts).flat_map(|it| HostPattern::parse(&it)));
    }
    hosts
}

/// What naming a profile gives beyond hosts, in plain words, or why it cannot be named.
pub(crate) fn grants_of(name: &str, launcher: &Launcher) -> Result<Option<String>, String> {
    let profiles = named(name, launcher, &Ground::of(launcher))?;
    profiles.iter().flat_map(|it| &it.hosts).try_for_each(|it| HostPattern::parse(it).map(drop))?;
    let gives = profiles.into_iter().filter(|it| it.programs.is_empty()).filter_map(|it| {
        let all =
            [it.read, it.copy, it.sockets, it.devices, it.pass, it.registry_variables].concat();
        let all: Vec<_> = all
            .into_iter()
            .chain(it.settings.into_iter().flat_map(|it| [it.from, it.defaults].concat()))
            .collect();
        (!all.is_empty()).then(|| it.summary.unwrap_or_else(|| all.join(", ")))
    });
    Ok(gives.reduce(|first, second| format!("{first}; {second}")))
}

/// The built-in profiles whose toolchains a project uses, going by the files at its top.
pub fn used_by(project: &Path) -> Vec<String> {
    let uses = |profile: &Profile| profile.project_files.iter().any(|it| project.join(it).exists());
    built_in().into_iter().filter(|(_, profile)| uses(profile)).map(|(name, _)| name).collect()
}

pub(super) fn grant(survey: &mut Survey, search_path: &[PathBuf]) {
    let policy = survey.policy;
    let profiles =
        all(&policy.launcher, &survey.ground, |_, problem| survey.observer.warn(problem));
    let search_path = SearchPath::read(survey, search_path);
    for (name, profile) in &profiles {
        let is_named = || policy.files.profiles.iter().any(|it| it.value == *name);
        if search_path.has_any(&profile.programs) || profile.programs.is_empty() && is_named() {
            apply(survey, name, profile);
        }
    }
    search_path.grant(survey, &profiles);
}

fn apply(survey: &mut Survey, name: &str, profile: &Profile) {
    let launcher = &survey.policy.launcher;
    let origin = Origin::Profile(name.into());
    for path in paths(&profile.read, launcher) {
        survey.offer(&path, "a toolchain's folder", &origin);
    }
    paths(&profile.copy, launcher).for_each(|path| copy(survey, &path));
    for (templates, special) in
        [(&profile.sockets, Special::Socket), (&profile.devices, Special::Device)]
    {
        let granted = paths(templates, launcher)
            .filter(|it| roots::grant_special(survey, it, special, &origin).is_ok());
        if granted.count() == 0 && !templates.is_empty() {
            survey
                .observer
                .warn(format!("the profile {name} found none of {}", templates.join(", ")));
        }
    }

    for (name, value) in variables(&profile.pass, launcher) {
        survey.set_variable(name, value);
    }
    for (name, value) in registry_variables(profile, launcher) {
        survey.set_variable(name, value);
    }
    let redirects = profile.redirect.iter().filter(|(name, _)| launcher.variable(name).is_some());
    for (name, template) in redirects.chain(&profile.set) {
        let own = launcher
            .variable(name)
            .map(PathBuf::from)
            .filter(|it| survey.rules.is_writable_ground(it));
        if let Some(path) = own.or_else(|| expand(template, launcher)) {
            survey.set_variable(name, path);
        }
    }
    for (usual, text) in &profile.files {
        supply(survey, name, text.clone(), Some(usual));
    }
    profile.settings.iter().for_each(|settings| carry_over(survey, name, profile, settings));
}

fn copy(survey: &mut Survey, path: &Path) {
    let trail = survey.resolver.follow(path);
    if !trail.is_file() || survey.is_denied(&trail) {
        return;
    }
    let is_ours =
        || trail.real.metadata().is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw());
    // Dotfiles repositories are hostile ground, but the link that leads into one is the user's.
    if survey.ground.planted_link(&trail).is_some() {
        return;
    }
    if survey.rules.granted(&trail.real).is_some() && is_ours() {
        return survey.keep_links(&trail);
    }
    let is_key = |content: &Vec<u8>| content.windows(11).any(|it| it == b"PRIVATE KEY");
    if let Some(content) = hostile::read(&trail.real).ok().filter(|it| !is_key(it)) {
        survey.substitute(&trail, content);
    }
}

fn carry_over(survey: &mut Survey, name: &str, profile: &Profile, settings: &Settings) {
    let launcher = &survey.policy.launcher;
    let mut resolver = std::mem::take(&mut survey.resolver);
    let usable = |trail: &Trail| !survey.is_denied(trail) && survey.ground.way_out(trail).is_none();
    let content = read_settings(settings, profile, launcher, &mut resolver, usable);
    survey.resolver = resolver;
    let Some(content) = content else { return };
    let inside = supply(survey, name, content, settings.to.as_deref());
    if let Some(variable) = &settings.variable {
        survey.set_variable(variable, inside);
    }
}

/// The home gets only a link, which reads as no file at all once the setting is gone.
fn supply(survey: &mut Survey, profile: &str, content: String, usual: Option<&str>) -> PathBuf {
    let name = usual.unwrap_or_default().replace(['~', '/'], "");
    let inside = Path::new(SETTINGS_FOLDER).join(format!("{profile}{name}"));
    // Two profiles of one name, or two files that only variables point to.
    let taken = usual.is_none() && survey.generated.contains_key(&inside);
    let inside =
        if taken { inside.with_extension(survey.generated.len().to_string()) } else { inside };
    survey.generated.insert(inside.clone(), content.into());
    if let Some(usual) = usual.and_then(|it| expand(it, &survey.policy.launcher)) {
        survey.link_in_home(&usual, inside.clone());
    }
    inside
}

fn read_settings(
    settings: &Settings,
    profile: &Profile,
    launcher: &Launcher,
    resolver: &mut Resolver,
    usable: impl Fn(&Trail) -> bool,
) -> Option<String> {
    let install = || install_of(profile.programs.first()?, launcher, resolver);
    let install = (!settings.defaults.is_empty()).then(install).flatten();
    let mut read = |path: &Path| {
        let file = Some(resolver.follow(path)).filter(|it| it.is_file() && usable(it))?;
        let content = hostile::read(&file.real).ok()?;
        Some(String::from_utf8_lossy(&content).trim_start_matches('\u{feff}').to_owned())
    };
    let own = paths(&settings.from, launcher).find_map(|path| {
        let text = match settings.format {
            Format::Toml => toml_settings::with_includes(&path, &mut read),
            _ => read(&path),
        };
        settings::carried_over(settings, &text?)
    });
    let place = |template: &String| match template.strip_prefix("{install}/") {
        Some(inside) => Some(install.as_ref()?.join(inside)),
        None => expand(template, launcher),
    };
    // Left to itself, the tool reads such a file, unless that is hidden for its credential.
    let defaults = settings.defaults.iter().filter_map(place).find_map(|path| read(&path));
    let defaults = defaults.filter(|text| own.is_some() || settings::mentions_a_credential(text));
    let defaults = defaults.and_then(|text| settings::carried_over(settings, &text));
    defaults.into_iter().chain(own).reduce(|first, second| first + &second)
}

fn install_of(program: &str, launcher: &Launcher, resolver: &mut Resolver) -> Option<PathBuf> {
    let folders = std::env::split_paths(launcher.variable("PATH")?).filter(|it| it.is_absolute());
    let program = folders.map(|folder| folder.join(program)).find(|it| it.is_file())?;
    resolver.follow(&program).real.ancestors().nth(2).map(Into::into)
}

fn variables<'a>(
    names: &'a [String],
    launcher: &'a Launcher,
) -> impl Iterator<Item = (&'a str, &'a OsStr)> {
    names.iter().flat_map(|wanted| {
        let wildcard = wanted.contains('*').then(|| Wildcard::parse(wanted, true).ok()).flatten();
        let fits = move |name: &OsStr| {
            wildcard
                .as_ref()
                .map_or(name == wanted.as_str(), |it| it.matches(name.as_encoded_bytes()))
        };
        let found = launcher.variables.iter().filter(move |(name, _)| fits(name));
        found.filter_map(|(name, value)| Some((name.to_str()?, value.as_os_str())))
    })
}

fn registry_variables<'a>(
    profile: &'a Profile,
    launcher: &'a Launcher,
) -> impl Iterator<Item = (&'a str, String)> {
    variables(&profile.registry_variables, launcher)
        .map(|(name, value)| (name, settings::without_credentials(&value.to_string_lossy()).into()))
}

fn paths<'a>(templates: &'a [String], launcher: &'a Launcher) -> impl Iterator<Item = PathBuf> {
    templates.iter().filter_map(|it| Some((it, expand(it, launcher)?))).flat_map(
        |(template, path)| {
            let last = path.file_name().and_then(OsStr::to_str).filter(|_| template.contains('*'));
            match last.and_then(|it| Wildcard::parse(it, true).ok()).zip(path.parent()) {
                Some((wildcard, folder)) => {
                    let found = hostile::entries(folder)
                        .filter(|it| wildcard.matches(it.file_name().as_encoded_bytes()));
                    found.map(|entry| entry.path()).collect()
                }
                None => vec![path],
            }
        },
    )
}

fn expand(template: &str, launcher: &Launcher) -> Option<PathBuf> {
    template.split('|').find_map(|choice| {
        let (first, rest) = choice.split_once('/').unwrap_or((choice, ""));
        let base = match first {
            "" => Path::new("/"),
            "~" => &launcher.home,
            _ => Path::new(launcher.variable(first.strip_prefix('$')?)?),
        };
        base.is_absolute().then(|| base.iter().chain(Path::new(rest)).collect())
    })
}
