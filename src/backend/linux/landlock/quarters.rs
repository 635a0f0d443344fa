//! A folder of the jail's own, which lasts as long as its init. It holds the supplied files, the
//! jail's shared memory, and a link to the temp folder, whose own path is too long for a socket.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::host::hostile::remove_tree;
use crate::host::resolve::{Link, follow_parent};
use crate::plan::layout::{GeneratedFile, Grant, GrantKind};
use crate::state::unique_name;

pub(super) const HOSTS_SHARED_MEMORY: &str = "/dev/shm";
pub(super) const SHARED_MEMORY: &str = "shm";
/// The host's own serve, since the broker steers lookups itself.
const NOT_NEEDED: &[&str] = &["/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf"];

/// What the folder is to hold.
#[derive(Serialize, Deserialize)]
pub(super) struct Furnishing {
    temp: Link,
    /// To relayed sockets, whose own paths are too long as well.
    pub relays: Vec<Link>,
    links: Vec<Link>,
    files: Vec<GeneratedFile>,
}

/// Removed when it is dropped.
pub(super) struct Quarters {
    pub folder: PathBuf,
}

impl Furnishing {
    pub(super) fn new(temp: &Path, grants: &[Grant], supplied: &[GeneratedFile]) -> Self {
        let is_usable = |it: &PathBuf| rustix::fs::access(it, rustix::fs::Access::WRITE_OK).is_ok();
        let shared = Path::new(HOSTS_SHARED_MEMORY).canonicalize().ok().filter(is_usable);
        let folder = shared.map_or_else(
            || temp.with_file_name(unique_name("jail")),
            |it| it.join(unique_name("vis-jail")),
        );
        let relayed =
            grants.iter().filter(|it| it.kind == GrantKind::Socket && it.source != it.target);
        let relays = relayed.filter_map(|it| {
            Some(Link { path: folder.join(it.target.file_name()?), points_to: it.source.clone() })
        });
        let relays = relays.collect();
        let mut furnishing = Self {
            temp: Link { path: folder.join("tmp"), points_to: temp.into() },
            relays,
            links: Vec::new(),
            files: Vec::new(),
        };
        for file in supplied {
            let copy =
                furnishing.place_of(&file.path).map(|path| GeneratedFile { path, ..file.clone() });
            furnishing.files.extend(copy);
        }
        furnishing
    }

    pub(super) fn add_link(&mut self, name: &str, points_to: &Path) -> PathBuf {
        let path = self.temp.path.with_file_name(name);
        self.links.push(Link { path: path.clone(), points_to: points_to.into() });
        path
    }

    pub(super) fn add_file(&mut self, name: &str, text: &str) -> PathBuf {
        let path = self.temp.path.with_file_name(name);
        self.files.push(GeneratedFile { path: path.clone(), content: text.as_bytes().into() });
        path
    }

    pub(super) fn shared_memory(&self) -> PathBuf {
        self.temp.path.with_file_name(SHARED_MEMORY)
    }

    pub(super) fn temp_link(&self) -> PathBuf {
        self.temp.path.clone()
    }

    /// Where the jail finds a file that other backends would put in place of this one.
    pub(super) fn place_of(&self, usual: &Path) -> Option<PathBuf> {
        let is_needed = !NOT_NEEDED.iter().any(|it| usual == Path::new(it));
        usual.file_name().filter(|_| is_needed).map(|name| self.temp.path.with_file_name(name))
    }

    pub(super) fn make(&self) -> io::Result<Quarters> {
        let folder = self.temp.path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        DirBuilder::new().mode(0o700).create(folder)?;
        let quarters = Quarters { folder: folder.into() };
        for link in self.relays.iter().chain(&self.links).chain([&self.temp]) {
            std::os::unix::fs::symlink(&link.points_to, &link.path)?;
        }
        self.files
            .iter()
            .try_for_each(|file| file.content.write_to(&mut File::create(&file.path)?))?;
        Ok(quarters)
    }
}

impl Drop for Quarters {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.folder)
            .or_else(|_| remove_tree(&follow_parent(&self.folder)));
    }
}
