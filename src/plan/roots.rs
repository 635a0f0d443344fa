//! What the user granted by name, the private folders, and what stays out of reach regardless.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::private::PrivateFolders;
use super::survey::{Survey, built_in};
use crate::host::hostile;
use crate::host::resolve::{self, Trail};
use crate::policy::files::Access;
use crate::policy::files::denies::Denial;
use crate::policy::files::rules::{Cause, Supply};
use crate::policy::{Origin, Sourced};

pub(super) const ROOT: &str = "an allowed root";
/// Vis and vis-jail run or obey what these folders of `~/.vis` hold.
const VIS_READ_ONLY: &[&str] = &["extensions", "profiles"];
/// The jail has its own of these, also when `/` is granted.
const NOT_FROM_THE_HOST: &[&str] = &["/dev", "/proc", "/run", "/sys", "/tmp"];
/// The home of a user whose `HOME` is no place to mount one, as in many containers.
const SPARE_HOME: &str = "/home/vis-jail";

pub(super) fn grant_private_folders(survey: &mut Survey, folders: &PrivateFolders) {
    let temp = survey.resolver.follow(Path::new("/tmp"));
    survey.grant(&temp, Supply::Private(folders.temp()), built_in("the private temp folder"));

    let mut home = survey.home.clone();
    let in_system = survey.rules.granted(&home.real).is_some() && !home.is_folder();
    let over_system =
        survey.rules.grants.keys().any(|root| root.starts_with(&home.real) && root != &temp.real);
    if in_system || over_system {
        home = resolve::follow(Path::new(SPARE_HOME));
        survey.set_variable("HOME", SPARE_HOME);
    }
    survey.grant(&home, Supply::Private(folders.home()), built_in("the private home"));
}

/// Grants the workspace and the roots. Gives the links that must stay where they are.
pub(super) fn grant_roots(survey: &mut Survey) -> Vec<PathBuf> {
    let files = &survey.policy.files;
    let workspace = files.workspace.as_ref();
    let mut roots: Vec<_> =
        files.roots.iter().map(|it| (it, survey.resolver.follow(&it.value.path))).collect();
    // Where two roots name one path, the stronger comes last and wins.
    roots.sort_by_key(|(root, _)| root.value.access);

    // One root's link may lie in another, so all count as writable while the links are judged.
    survey.ground.now.extend(workspace.map(|it| it.value.path.clone()));
    let certain = survey.ground.now.len();
    let writable = roots.iter().filter(|(root, trail)| {
        root.value.access == Access::ReadWrite && survey.ground.planted_link(trail).is_none()
    });
    let writable: Vec<_> = writable.map(|(_, trail)| trail.real.clone()).collect();
    survey.ground.now.extend(writable);
    let (trusted, planted): (Vec<_>, Vec<_>) =
        roots.into_iter().partition(|(_, trail)| survey.ground.planted_link(trail).is_none());
    survey.ground.now.truncate(certain);

    for (Sourced { value: root, origin }, trail) in &trusted {
        if trail.kind.is_some() {
            grant_root(survey, trail, root.access, &Sourced::new(ROOT, origin.clone()));
        } else if !root.optional {
            skip(survey, &root.path, origin, "it does not exist");
        }
    }
    if let Some(Sourced { value: workspace, origin }) = workspace {
        let trail = survey.resolver.follow(&workspace.path);
        let limited = trusted
            .iter()
            .any(|(root, it)| it.real == trail.real && root.value.access == Access::ReadOnly);
        let access = if limited { Access::ReadOnly } else { workspace.access() };
        grant_root(survey, &trail, access, &Sourced::new("the workspace", origin.clone()));
    }

    let mut pinned = Vec::new();
    for (Sourced { value: root, origin }, trail) in &planted {
        match survey.rules.granted(&trail.real) {
            Some(access) if access > root.access => {
                let cause = Cause::Other("a read-only root leads to it", origin.clone());
                survey.rules.limit(trail.real.clone(), Denial::Write, cause);
                pinned.extend(trail.links.iter().map(|link| link.path.clone()));
            }
            Some(access) if access == root.access => {}
            _ => skip(survey, &root.path, origin, &distrust(survey, trail)),
        }
    }
    pinned
}

fn grant_root(survey: &mut Survey, trail: &Trail, access: Access, label: &Sourced<&'static str>) {
    let path = &trail.real;
    let in_vis = path.strip_prefix(&survey.vis.real).ok();
    let problem = if path == Path::new("/") || path == &survey.vis.real {
        survey.keep_links(trail);
        return grant_parts(survey, path, access, label);
    } else if path.starts_with(&survey.state.real) {
        "vis-jail's own state is always hidden"
    } else if in_vis.is_some_and(|inside| is_vis_secret(inside, trail)) {
        "the files directly in ~/.vis, and vis.mdb, are never granted"
    } else if path.starts_with("/proc") || path.starts_with("/dev") && !path.starts_with("/dev/shm")
    {
        "the jail has its own /proc and /dev; a device goes under `devices`"
    } else if trail.kind == Some(FileType::Socket) {
        "a socket goes under `sockets`"
    } else {
        let read_only = path.starts_with("/sys")
            || in_vis.is_some_and(|inside| VIS_READ_ONLY.iter().any(|it| inside.starts_with(it)));
        let access = if read_only { Access::ReadOnly } else { access };
        if access == Access::ReadWrite {
            survey.ground.now.push(path.clone());
        }
        return survey.grant(trail, Supply::Host(access), label.clone());
    };
    skip(survey, path, &label.origin, problem);
}

fn is_vis_secret(inside: &Path, trail: &Trail) -> bool {
    inside.starts_with("vis.mdb") || (inside.iter().count() == 1 && !trail.is_folder())
}

/// Grants the folders in `/` or `~/.vis` one by one, since not all of them may be given.
fn grant_parts(survey: &mut Survey, folder: &Path, access: Access, label: &Sourced<&'static str>) {
    for entry in hostile::entries(folder) {
        let part = survey.resolver.follow(&entry.path());
        let withheld = NOT_FROM_THE_HOST.iter().any(|own| part.real == Path::new(own))
            || part.real.starts_with(&survey.state.real)
            || entry.file_name() == "vis.mdb";
        if part.is_folder() && part.links.is_empty() && !withheld {
            grant_root(survey, &part, access, label);
        }
    }
}

/// Gives `~/.vis/python`, and keeps the rest of `~/.vis` and vis-jail's state from wider grants.
/// Gives the links that must stay where they are.
pub(super) fn guard_own_folders(survey: &mut Survey, folders: &PrivateFolders) -> Vec<PathBuf> {
    let (vis, state) = (survey.vis.clone(), survey.state.clone());
    if survey.rules.granted(&vis.real).is_some()
        && (vis.is_folder() || survey.rules.is_writable_ground(&vis.real))
    {
        let stand_in = Supply::Private(folders.project.join("vis"));
        survey.grant(&vis, stand_in, built_in("the stand-in for ~/.vis"));
    }
    if vis.is_folder() {
        let python = survey.resolver.follow(&survey.policy.launcher.home.join(".vis/python"));
        if python.is_folder()
            && python.real.starts_with(&vis.real)
            && python.real.ends_with("python")
        {
            let supply =
                Supply::Host(survey.rules.granted(&python.real).unwrap_or(Access::ReadOnly));
            survey.grant(&python, supply, built_in("Vis's Python"));
        }
    }
    let cause = Cause::Other("it is vis-jail's own state", Origin::BuiltIn);
    survey.rules.limit(state.real, Denial::Read, cause);
    vis.links.into_iter().chain(state.links).map(|link| link.path).collect()
}

pub(super) fn grant_sockets_and_devices(survey: &mut Survey) {
    let files = &survey.policy.files;
    let sockets = files.sockets.iter().map(|socket| (socket, Special::Socket));
    for (path, special) in sockets.chain(files.devices.iter().map(|it| (it, Special::Device))) {
        if let Err(problem) = grant_special(survey, &path.value, special, &path.origin) {
            skip(survey, &path.value, &path.origin, &problem);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Special {
    Socket,
    Device,
}

pub(super) fn grant_special(
    survey: &mut Survey,
    path: &Path,
    special: Special,
    origin: &Origin,
) -> Result<(), String> {
    let trail = survey.resolver.follow(path);
    if survey.ground.planted_link(&trail).is_some() {
        return Err(distrust(survey, &trail));
    }
    let (supply, label) = match (special, trail.kind.ok_or("it does not exist")?) {
        (Special::Socket, FileType::Socket) => {
            (Supply::Socket(trail.real.clone()), "a listed socket")
        }
        (Special::Socket, _) => return Err("it is not a socket".into()),
        (Special::Device, FileType::CharacterDevice | FileType::BlockDevice) => {
            (Supply::Device, "a listed device")
        }
        (Special::Device, FileType::Directory)
            if trail.real.parent().is_some_and(|it| it.starts_with("/dev")) =>
        {
            let devices = hostile::entries(&trail.real)
                .filter(|it| it.file_type().is_ok_and(|it| !it.is_dir() && !it.is_symlink()));
            devices.for_each(|device| drop(grant_special(survey, &device.path(), special, origin)));
            return Ok(());
        }
        (Special::Device, _) => return Err("it is not a device".into()),
    };
    survey.grant(&trail, supply, Sourced::new(label, origin.clone()));
    Ok(())
}

/// Points `TMPDIR` at the private temp folder, unless the jail can write where it points.
pub(super) fn settle_temp_variable(survey: &mut Survey) {
    if let Some(temp) = survey.policy.launcher.variable("TMPDIR") {
        let trail = survey.resolver.follow(Path::new(temp));
        if !trail.links.is_empty() || !survey.rules.is_writable_ground(&trail.real) {
            survey.set_variable("TMPDIR", "/tmp");
        }
    }
}

fn distrust(survey: &Survey, trail: &Trail) -> String {
    let link = survey.ground.planted_link(trail).map(|(link, _)| link);
    format!(
        "a jail could have made the link {}; if {} is what you mean, name that instead",
        link.or(trail.stops().next()).unwrap_or(&trail.real).display(),
        trail.real.display()
    )
}

fn skip(survey: &Survey, path: &Path, origin: &Origin, problem: &str) {
    survey.observer.warn(format!("running without {} ({origin}): {problem}", path.display()));
}
