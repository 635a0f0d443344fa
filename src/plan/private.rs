//! The private home and temp folder: where they are kept, their lock, and their removal.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::Errno;

use super::layout::{GrantKind, Layout};
use crate::error::{Error, Step};
use crate::host::ground::Ground;
use crate::host::hostile;
use crate::host::resolve::{self, kind_of};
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

#[derive(PartialEq)]
enum Needed<'a> {
    Folder,
    File,
    Link(&'a Path),
}

/// Makes the mount points and links in the private folders. Whatever an earlier jail left in
/// their way is moved aside, so that it can neither redirect nor stop this one.
pub(super) fn furnish(layout: &Layout, is_folder: impl Fn(&Path) -> bool) -> Result<(), Error> {
    let private = || layout.grants.iter().filter(|grant| grant.kind == GrantKind::Private);
    let grants = layout.grants.iter().map(|grant| {
        let folder = grant.kind == GrantKind::Private || is_folder(&grant.target);
        (&grant.target, if folder { Needed::Folder } else { Needed::File })
    });
    let links = layout.links.iter().map(|link| (&link.path, Needed::Link(&link.points_to)));
    let files = layout.generated.iter().map(|file| (&file.path, Needed::File));

    let mut needs: BTreeMap<_, _> =
        private().map(|it| (it.source.clone(), Needed::Folder)).collect();
    for (path, needed) in grants.chain(links).chain(files) {
        let around = path.parent().and_then(|parent| layout.grant_above(parent));
        let around = around.and_then(|it| Some((it, path.strip_prefix(&it.target).ok()?)));
        if let Some((grant, inside)) = around.filter(|(grant, _)| grant.kind == GrantKind::Private)
        {
            let above = inside.ancestors().skip(1).filter(|it| it != &Path::new(""));
            needs.extend(above.map(|folder| (grant.source.join(folder), Needed::Folder)));
            needs.insert(grant.source.join(inside), needed);
        }
    }
    needs.iter().try_for_each(|(path, needed)| {
        provide(path, needed).step(|| format!("prepare {}", path.display()))
    })
}

fn provide(path: &Path, needed: &Needed) -> io::Result<()> {
    let found = rustix::fs::lstat(path).ok();
    let kind = found.as_ref().map(kind_of);
    match (needed, kind) {
        (Needed::Folder, Some(FileType::Directory)) => {
            let usable = found.is_some_and(|stat| stat.st_mode & 0o700 == 0o700);
            return if usable { Ok(()) } else { hostile::unlock(path) };
        }
        (Needed::File, Some(FileType::RegularFile)) => return Ok(()),
        (Needed::Link(to), Some(FileType::Symlink))
            if path.read_link().is_ok_and(|it| it == *to) =>
        {
            return Ok(());
        }
        _ => {}
    }
    let (parent, name) = hostile::open_parent(path)?;
    let cleared = match kind {
        None => Ok(()),
        Some(FileType::Symlink) => {
            rustix::fs::unlinkat(&parent, name, AtFlags::empty()).map_err(Into::into)
        }
        Some(_) => hostile::move_aside(path).map(drop),
    };
    // Another launch of the same project may be doing the same.
    cleared.or_else(
        |error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) },
    )?;
    let made = match needed {
        Needed::Folder => rustix::fs::mkdirat(&parent, name, Mode::RWXU),
        Needed::Link(to) => rustix::fs::symlinkat(*to, &parent, name),
        Needed::File => {
            let flags =
                rustix::fs::OFlags::CREATE | rustix::fs::OFlags::EXCL | rustix::fs::OFlags::CLOEXEC;
            rustix::fs::openat(&parent, name, flags, Mode::RUSR | Mode::WUSR).map(drop)
        }
    };
    Ok(made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?)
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

/// Trusts the links in a place again, which a jail could once write. Tells whether one could.
pub fn forget_writable(policy: &Policy, place: &Path) -> Result<bool, Error> {
    let ground = Ground::of(&policy.launcher);
    let place = resolve::follow(&policy.launcher.start_dir.join(place)).real;
    ground.forget(&place).step(|| "update the record of writable places")
}
