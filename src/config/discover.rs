//! Finds the config files and the workspace.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::store::{Store, is_gone};
use super::{ConfigError, Problem};
use crate::host::ground::Ground;
use crate::host::resolve;
use crate::policy::Launcher;
use crate::policy::files::{LOCAL_FOLDER, PROJECT_TIERS};
use crate::text::printable;

/// The spellings of each tier, in the order in which the tiers are read.
const GLOBAL_TIERS: &[&[&str]] = &[
    &["config.yml", "config.yaml", "vis.yml", "vis.yaml"],
    &["vis-jail.yml", "vis-jail.yaml"],
    &["state.yml"],
];
const LOCAL_TIERS: &[&[&str]] = &[&["config.yml", "config.yaml"]];

pub(super) fn global_files(home: &Path, problems: &mut Vec<Problem>) -> Vec<PathBuf> {
    files_under(&home.join(".vis"), GLOBAL_TIERS, problems)
}

/// Like [`files_in`], with one look where there is no such folder.
fn files_under(folder: &Path, tiers: &[&[&str]], problems: &mut Vec<Problem>) -> Vec<PathBuf> {
    if is_gone(folder) { Vec::new() } else { files_in(folder, tiers, problems) }
}

/// The folder that a project file belongs to.
pub(super) fn project_of(file: &Path) -> &Path {
    let is_local = |folder: &&Path| folder.file_name().is_some_and(|name| name == LOCAL_FOLDER);
    let folder = file.parent().unwrap_or(file);
    Some(folder).filter(is_local).and_then(Path::parent).unwrap_or(folder)
}

fn project_files(folder: &Path, problems: &mut Vec<Problem>) -> Vec<PathBuf> {
    let mut files = files_in(folder, PROJECT_TIERS, problems);
    files.extend(files_under(&folder.join(LOCAL_FOLDER), LOCAL_TIERS, problems));
    files
}

fn files_in(folder: &Path, tiers: &[&[&str]], problems: &mut Vec<Problem>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for spellings in tiers {
        let mut found = spellings.iter().map(|name| folder.join(name)).filter(|f| !is_gone(f));
        let Some(file) = found.next() else { continue };
        // In a folder that cannot be searched, every name "may be there": reading reports that.
        if let Some(twin) = found.find(|twin| twin.symlink_metadata().is_ok()) {
            let message = format!("{} is the same tier; keep one of the two", twin.display());
            problems.push(Problem::of_file(&file, message));
        }
        files.push(file);
    }
    files
}

/// A folder from the start directory up that has a project file or `.git`.
pub(super) struct Project {
    pub folder: PathBuf,
    pub files: Vec<PathBuf>,
    /// Whether nobody else could have made it look like a project.
    own: bool,
}

/// The projects that enclose `start`, outermost first.
pub(super) fn projects(start: &Path, home: &Path, problems: &mut Vec<Problem>) -> Vec<Project> {
    let user = rustix::process::geteuid().as_raw();
    let global = home.join(".vis");
    let mut projects = Vec::new();
    for folder in start.ancestors().take_while(|folder| !home.starts_with(folder)) {
        if folder == global {
            continue;
        }
        let mut twins = Vec::new();
        let mut files = project_files(folder, &mut twins);
        if files.is_empty() && is_gone(&folder.join(".git")) {
            continue;
        }
        let status = folder.metadata().ok();
        if let Some(shared) = status.as_ref().filter(|status| is_world_writable(status)) {
            // A stranger's file in /tmp is not the project's. The user's own still counts, or
            // a command could shed the policy with one chmod.
            let belongs = |file: &PathBuf| {
                file.symlink_metadata().map_or(true, |f| [user, shared.uid()].contains(&f.uid()))
            };
            files.retain(belongs);
            twins.retain(|twin| twin.file.as_ref().is_some_and(belongs));
        }
        problems.append(&mut twins);
        let own = status.is_some_and(|status| status.uid() == user && !is_world_writable(&status));
        projects.push(Project { folder: folder.to_owned(), files, own });
    }
    projects.reverse();
    projects
}

fn is_world_writable(status: &Metadata) -> bool {
    status.mode() & 0o002 != 0
}

pub(super) struct Choice {
    pub workspace: PathBuf,
    /// The larger project that would be the workspace, if a jail could not have brought that about.
    pub held_back_from: Option<PathBuf>,
}

/// The nearest project, else the start directory. A command can plant and remove `.git`, so the
/// choice never rises past an unfit project, above a folder that was the workspace before, or to
/// one that may have become a project only after a jail could write it. `is_granted` says that
/// this run can write the nearest project anyway, so that a marker deep in a root gains nothing.
pub(super) fn choose_workspace(
    start: &Path,
    projects: &[Project],
    store: &Store,
    is_granted: bool,
) -> Choice {
    let Some(nearest) = projects.last().filter(|project| project.own) else {
        return Choice { workspace: start.into(), held_back_from: None };
    };
    let mut below = start.ancestors().take_while(|&folder| folder != nearest.folder).peekable();
    let is_unapproved =
        |project: &Project| project.files.iter().all(|file| store.approved(file).is_none());
    let was_plain = |folder: &Path| store.plain_folders.contains(folder);
    let may_be_planted = |project: &Project| {
        let is_new = !store.workspaces.contains(&project.folder);
        is_unapproved(project)
            && (was_plain(&project.folder) || is_new && project.folder.ancestors().any(was_plain))
    };
    // Inside a project that is beyond doubt, a marker can only make the workspace smaller.
    let in_doubt = was_plain(&nearest.folder) && is_unapproved(nearest)
        || !is_granted && projects.iter().filter(|project| project.own).all(may_be_planted);
    let lowest = below.peek().copied().filter(|_| in_doubt);
    let nearest = nearest.folder.clone();
    match below.find(|&folder| store.workspaces.contains(folder)).or(lowest) {
        Some(smaller) => Choice { workspace: smaller.into(), held_back_from: Some(nearest) },
        None => Choice { workspace: nearest, held_back_from: None },
    }
}

pub(super) fn require_fit_workspace(workspace: &Path, home: &Path) -> Result<(), ConfigError> {
    if !home.starts_with(workspace) {
        return Ok(());
    }
    let what = if workspace == home { "is" } else { "holds" };
    let reason = format!(
        "it {what} your home directory, so the command could change all your files\n  \
         fix: change to a project's folder, or add --workspace DIR or --workspace none"
    );
    Err(ConfigError::Directory { path: workspace.into(), reason })
}

/// The real path of a folder that the user named.
pub(super) fn real_folder(path: &Path) -> Result<PathBuf, ConfigError> {
    // The trailing slash makes a file fail with "not a directory".
    path.join("")
        .canonicalize()
        .map_err(|cause| ConfigError::Directory { path: path.into(), reason: cause.to_string() })
}

/// Like [`real_folder`], but refuses a link that a jail could have put in a folder's place.
pub(super) fn follow(named: &Path, launcher: &Launcher) -> Result<PathBuf, ConfigError> {
    let real = real_folder(named)?;
    if real == named {
        return Ok(real);
    }
    let (ground, trail) = (Ground::of(launcher), resolve::follow(named));
    let Some((link, place)) = ground.way_out(&trail) else { return Ok(real) };
    let [link, place, real] = [link, place, &real].map(|path| printable(path.display()));
    let reason = format!(
        "the link {link} leads out of {place}, where a jail could have made it\n  \
         fix: if you mean it, use the real path, {real}"
    );
    Err(ConfigError::Directory { path: named.into(), reason })
}

/// Whether the folder would count as a project.
pub(super) fn has_marker(folder: &Path) -> bool {
    !is_gone(&folder.join(".git")) || !project_files(folder, &mut Vec::new()).is_empty()
}
