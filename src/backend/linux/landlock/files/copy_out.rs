//! Takes a file out of the jail's `/dev/shm` for `mv` or `cp -a`, which see only its signpost.
//!
//! They ask for a copy of that link, and `mv` then removes the file. So they get a copy of the file.

use std::fs::{File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, SeekFrom, seek};
use rustix::io::{Errno, Result};

use super::super::broker::{Answer, DONE, OnSignal};
use super::resolve::Entry;
use crate::host::hostile;
use crate::sys::errno;

/// Between steps, the broker sees whether the caller is still there.
const STEP: u64 = 4 << 20;

/// Dropped unfinished, it removes the copy.
struct Copying {
    from: File,
    to: File,
    place: Entry,
    is_finished: bool,
}

pub(super) fn start(original: &Path, place: Entry) -> Result<Answer> {
    let from = hostile::open_file(original).or(Err(Errno::PERM))?;
    let to = hostile::create_file_in(&place.folder, &place.name).map_err(errno)?;
    let mut copying = Copying { from, to, place, is_finished: false };
    let step = move || Ok(copying.step().map_err(errno)?.then_some(DONE));
    Ok(Answer::Later(Box::new(step), OnSignal::Interrupt))
}

impl Copying {
    /// Says whether that was all. Holes stay holes.
    fn step(&mut self) -> io::Result<bool> {
        let start = match seek(&self.from, SeekFrom::Data(self.to.stream_position()?)) {
            Err(Errno::NXIO) => return self.finish().map(|()| true),
            found => found?,
        };
        let length = seek(&self.from, SeekFrom::Hole(start))?.saturating_sub(start).min(STEP);
        for file in [&self.from, &self.to] {
            seek(file, SeekFrom::Start(start))?;
        }
        io::copy(&mut (&self.from).take(length), &mut self.to).map(|_| false)
    }

    fn finish(&mut self) -> io::Result<()> {
        let original = self.from.metadata()?;
        self.to.set_len(original.len())?;
        self.to.set_permissions(Permissions::from_mode(original.mode() & 0o777))?;
        self.is_finished = true;
        Ok(())
    }
}

impl Drop for Copying {
    fn drop(&mut self) {
        if !self.is_finished {
            let _ = rustix::fs::unlinkat(&self.place.folder, &self.place.name, AtFlags::empty());
        }
    }
}
