//! Reads a small file that anybody may have put there.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};

use super::hostile::open_exactly;

const LIMIT: u64 = 1 << 20;
/// A FIFO must not block, and a terminal must not become ours.
const FLAGS: OFlags =
    OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// The content of a regular file of at most 1 MiB, without a byte-order mark.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a device can have effects of its own, so look first.
    require_regular(&rustix::fs::stat(path)?)?;
    content(rustix::fs::open(path, FLAGS, Mode::empty())?)
}

/// Like [`read`], but fails if any part of the path is a link.
pub(crate) fn read_without_links(path: &Path) -> io::Result<Vec<u8>> {
    require_regular(&rustix::fs::stat(path)?)?;
    content(open_exactly(path, FLAGS)?)
}

fn require_regular(status: &rustix::fs::Stat) -> io::Result<()> {
    let kind = match FileType::from_raw_mode(status.st_mode) {
        FileType::RegularFile if status.st_size as u64 > LIMIT => return Err(too_large()),
        FileType::RegularFile => return Ok(()),
        FileType::Directory => "a directory",
        FileType::Fifo => "a pipe",
        FileType::Socket => "a socket",
        _ => "a device",
    };
    Err(io::Error::other(format!("it is {kind}, not a regular file")))
}

fn too_large() -> io::Error {
    io::Error::other("it is larger than the limit of 1 MiB")
}

fn content(descriptor: OwnedFd) -> io::Result<Vec<u8>> {
    let status = rustix::fs::fstat(&descriptor)?;
    require_regular(&status)?;
    let mut bytes = Vec::with_capacity(status.st_size as usize + 1);
    File::from(descriptor).take(LIMIT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LIMIT {
        return Err(too_large());
    }
    if bytes.contains(&0) {
        return Err(io::Error::other("it is UTF-16 or binary; save it as UTF-8"));
    }
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    Ok(bytes)
}
