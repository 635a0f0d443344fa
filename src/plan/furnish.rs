//! Makes the mount points and links that a layout needs in the private folders.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::Errno;

use super::layout::{GrantKind, Layout};
use crate::error::{Error, Step};
use crate::host::hostile;
use crate::host::resolve::kind_of;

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
