//! Small steps with descriptors.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::FileType;

pub(crate) fn type_of(file: impl AsFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode))
}

/// `/dev/null`, fit to stand in for any standard stream.
pub(crate) fn open_null() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}
