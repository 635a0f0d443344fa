//! The private home and temp folder: where they are kept, their lock, and their removal.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Step};
use crate::host::{hostile, resolve};
use crate::policy::Policy;
use crate::state::{folder_name, make_folder};

/// The folders of one project, inside vis-jail's state.
#[derive(Clone, Debug)]
pub(super) struct PrivateFolders {
    /// Holds `home`, `tmp` and the scan's index. It is itself out of every jail's reach.
    pub project: PathBuf,
    /// Holds `home` in its place, under `--home`.
    shared: Option<PathBuf>,
}

impl PrivateFolders {
    pub(super) fn of(policy: &Policy, state: &Path) -> Self {
        let shared = policy.files.home_name.as_ref().map(|name| Path::new(&name.value));
        Self {
            project: state.join("projects.v1").join(folder_name(policy.project())),
            shared: shared.map(|name| state.join("homes.v1").join(folder_name(name))),
        }
    }

    pub(super) fn home(&self) -> PathBuf {
        self.shared.as_ref().unwrap_or(&self.project).join("home")
    }

    pub(super) fn temp(&self) -> PathBuf {
        self.project.join("tmp")
    }

    /// Makes the folders. Any number of jails share the locks, which keep `clean` away.
    pub(super) fn lock(&self) -> Result<Vec<File>, Error> {
        let lock = |folder: &PathBuf| loop {
            let lock = match File::open(folder) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    make_folder(folder)?;
                    continue;
                }
                other => other?,
            };
            lock.lock_shared()?;
            // Otherwise `clean` removed it while we waited.
            if lock.metadata()?.nlink() > 0 {
                return io::Result::Ok(lock);
            }
        };
        let folders = [&self.project].into_iter().chain(&self.shared);
        folders.map(|it| lock(it).step(|| format!("make the folder {}", it.display()))).collect()
    }
}

/// Removes the project's private home and temp folder, or under `--home` that shared home alone.
/// Gives the folder that was removed, if there was one. It is refused while a jail uses them.
pub fn clean(policy: &Policy) -> Result<Option<PathBuf>, Error> {
    let folders = PrivateFolders::of(policy, &resolve::follow(&policy.launcher.state_dir).real);
    let folder = folders.shared.unwrap_or(folders.project);
    let remove = || {
        let lock = File::open(&folder)?;
        lock.try_lock().map_err(|_| io::Error::other("a jail is using it; stop that first"))?;
        hostile::remove_tree(&resolve::follow_parent(&folder))
    };
    match remove() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.step(|| format!("remove {}", folder.display())).map(|()| Some(folder)),
    }
}
