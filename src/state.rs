//! Naming and writing vis-jail's own files.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Makes a folder and its parents, if need be, for the user alone.
pub(crate) fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// A readable name, made unique by a hash of the whole path.
pub(crate) fn folder_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(16).collect();
    let digest = ring::digest::digest(&ring::digest::SHA256, path.as_os_str().as_bytes());
    let hash = digest.as_ref().first_chunk().map_or(0, |bytes| u128::from_be_bytes(*bytes));
    format!("{name}-{hash:032x}")
}

/// A name that no other launch is using, in this process or another.
pub(crate) fn unique_name(stem: &str) -> String {
    let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), stem);
    format!("{stem}-{random:016x}")
}

/// Writes a file of vis-jail's state so that readers see all of it or none.
pub(crate) fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_file_name(unique_name("new"));
    let written = fs::write(&draft, content).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}
