//! A draft's overlay mounts, and hiding what the host adds beneath them.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Mode};
use rustix::io::Errno;

use super::covers::Covers;
use super::mounts::{INERT, file_system, locate, locate_source};
use crate::Error;
use crate::error::Step;
use crate::plan::layout::{Cover, CoverKind, Overlay};
use crate::sys::files::type_of;

/// With none of these, a file of the lower layer can only ever show under its own path, so a cover
/// there is all that it needs. `volatile` spares each launch a flush of the whole file system.
const OPTIONS: [(&str, &str); 5] =
    [("userxattr", ""), ("volatile", ""), ("index", "off"), ("metacopy", "off"), ("xino", "off")];

/// A command that keeps undoing a placeholder gets its jail stopped.
const ATTEMPTS: usize = 8;

/// An overlay that is not attached yet. The host's `/proc` must still be in reach.
pub(super) fn over(lower: OwnedFd, overlay: &Overlay) -> io::Result<OwnedFd> {
    let layers = [lower, locate_source(&overlay.upper)?.0, locate_source(&overlay.work)?.0];
    let [lower, upper, work] =
        layers.each_ref().map(|layer| format!("/proc/self/fd/{}", layer.as_raw_fd()));
    let layers = [("lowerdir", &*lower), ("upperdir", &upper), ("workdir", &work)];
    file_system("overlay", &[&layers[..], &OPTIONS].concat(), INERT)
        .map_err(|error| io::Error::other(format!("overlayfs answers: {error}")))
}

/// Hides files that the host has just made in a lower layer.
///
/// The overlay may remember that there was no such name, and then there is nothing to cover until
/// it forgets, when the file would show. So a placeholder takes the name, and is covered instead.
pub(super) fn withhold(covers: &mut Covers, secrets: &[Cover]) -> Result<(), Error> {
    for secret in secrets.iter().filter(|secret| !is_hidden(&secret.path)) {
        covers.apply(std::slice::from_ref(secret))?;
        let mut attempts = (0..ATTEMPTS).map(|_| hold_the_way(covers, &secret.path));
        attempts.find(|held| !matches!(held, Ok(false))).unwrap_or_else(|| {
            Err(Errno::BUSY).step(|| format!("protect {}", secret.path.display()))
        })?;
    }
    Ok(())
}

/// Pins what leads to the path, so that the overlay never looks it up again, and hides its end.
fn hold_the_way(covers: &mut Covers, path: &Path) -> Result<bool, Error> {
    let step = || format!("protect {}", path.display());
    for place in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
        let mut cover = |kind| covers.apply(&[Cover { path: place.into(), kind }]);
        match locate(place) {
            Ok(found) if place != path => {
                cover(CoverKind::Pinned)?;
                if type_of(found).step(step)?.is_dir() {
                    continue;
                }
                return Ok(true);
            }
            Ok(_) => {}
            Err(_) => match make_placeholder(place) {
                // Under a read-only cover nothing changes, but the overlay can still forget.
                Err(Errno::ROFS) => return hide_parent(covers, place),
                Err(Errno::EXIST | Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(false),
                made => made.step(step)?,
            },
        }
        cover(CoverKind::Hidden)?;
        return Ok(is_hidden(place));
    }
    Ok(false)
}

fn hide_parent(covers: &mut Covers, path: &Path) -> Result<bool, Error> {
    let parent = path.parent().unwrap_or(path);
    covers.apply(&[Cover { path: parent.into(), kind: CoverKind::Hidden }])?;
    Ok(is_hidden(parent))
}

/// A socket with no permissions, which the launcher takes out of the draft again.
fn make_placeholder(path: &Path) -> rustix::io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    rustix::fs::mknodat(locate(parent)?, name, FileType::Socket, Mode::empty(), 0)
}

fn is_hidden(path: &Path) -> bool {
    locate(path).is_ok_and(|place| super::covers::is_hidden(&place).unwrap_or(false))
}
