//! Follows a path one name at a time, and remembers every link on the way.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// As many links as the kernel follows.
pub(crate) const MOST_LINKS: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
    #[serde(with = "crate::text::path_bytes")]
    pub path: PathBuf,
    #[serde(with = "crate::text::path_bytes")]
    pub points_to: PathBuf,
}

/// Where a path leads.
#[derive(Clone, Debug)]
pub(crate) struct Trail {
    /// Has no links. Past a missing name it goes on as written.
    pub real: PathBuf,
    pub links: Vec<Link>,
    /// What is there, if anything.
    pub kind: Option<FileType>,
    /// A folder on the way that cannot be searched, so that the rest is unknown.
    pub blocked_at: Option<PathBuf>,
}

impl Trail {
    pub(crate) fn is_folder(&self) -> bool {
        self.kind == Some(FileType::Directory)
    }

    pub(crate) fn is_file(&self) -> bool {
        self.kind == Some(FileType::RegularFile)
    }

    /// Certainly not there, not even as a dangling link.
    pub(crate) fn is_absent(&self) -> bool {
        self.kind.is_none()
            && self.blocked_at.is_none()
            && !self.links.iter().any(|it| !it.path.exists())
    }

    /// Each path that decides where this one leads: its links, and its end.
    pub(crate) fn stops(&self) -> impl Iterator<Item = &Path> {
        self.links.iter().map(|link| link.path.as_path()).chain([self.real.as_path()])
    }
}

/// Keeps what it has seen or missed, so that most paths cost one system call or none.
#[derive(Default)]
pub(crate) struct Resolver(HashMap<OsString, Seen>);

#[derive(Clone)]
enum Seen {
    Nothing,
    Link(PathBuf),
    Other(FileType),
}

impl Resolver {
    pub(crate) fn follow(&mut self, path: &Path) -> Trail {
        let kind = Some(FileType::Directory);
        let mut trail = Trail { real: "/".into(), links: Vec::new(), kind, blocked_at: None };
        // Starting from the nearest known folder spares hashing each one above it.
        let known = path.ancestors().find(|above| self.is_folder(above));
        let rest = known.and_then(|known| path.strip_prefix(known).ok()).unwrap_or(path);
        trail.real.extend(known);
        self.continue_along(&mut trail, rest);
        trail
    }

    /// Follows a link in a real folder, whose target has been read already.
    pub(crate) fn follow_link(&mut self, link: Link) -> Trail {
        let (real, target) = (link.path.with_file_name(""), link.points_to.clone());
        let kind = Some(FileType::Directory);
        let mut trail =
            Trail { real: real.components().collect(), links: vec![link], kind, blocked_at: None };
        self.continue_along(&mut trail, &target);
        trail
    }

    fn continue_along(&mut self, trail: &mut Trail, path: &Path) {
        for component in path.components() {
            match component {
                Component::RootDir => trail.real = "/".into(),
                Component::ParentDir => {
                    trail.real.pop();
                    // Back from a missing name, what follows may exist, and may be a link.
                    let is_back = trail.is_folder()
                        || trail.real.parent().is_none()
                        || self.is_folder(&trail.real);
                    trail.kind = is_back.then_some(FileType::Directory);
                }
                Component::Normal(name) => {
                    trail.real.push(name);
                    trail.kind = trail.kind.filter(|_| trail.is_folder());
                    if trail.kind.is_some() {
                        self.look(trail);
                    }
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
    }

    fn is_folder(&self, path: &Path) -> bool {
        matches!(self.0.get(path.as_os_str()), Some(Seen::Other(FileType::Directory)))
    }

    fn look(&mut self, trail: &mut Trail) {
        trail.kind = None;
        match self.see(&trail.real) {
            Ok(Seen::Other(kind)) => trail.kind = Some(kind),
            Ok(Seen::Link(points_to)) if trail.links.len() < MOST_LINKS => {
                trail.links.push(Link { path: trail.real.clone(), points_to: points_to.clone() });
                trail.real.pop();
                trail.kind = Some(FileType::Directory);
                self.continue_along(trail, &points_to);
            }
            Err(Errno::ACCESS) => trail.blocked_at = trail.real.parent().map(Path::to_owned),
            _ => {}
        }
    }

    fn see(&mut self, path: &Path) -> rustix::io::Result<Seen> {
        if let Some(seen) = self.0.get(path.as_os_str()) {
            return Ok(seen.clone());
        }
        let seen = match rustix::fs::lstat(path).as_ref().map(kind_of) {
            Ok(FileType::Symlink) => path.read_link().map_or(Seen::Nothing, Seen::Link),
            Ok(kind) => Seen::Other(kind),
            Err(&Errno::NOENT) => Seen::Nothing,
            Err(errno) => return Err(*errno),
        };
        self.0.insert(path.into(), seen.clone());
        Ok(seen)
    }
}

/// Follows a single path, with nothing remembered.
pub(crate) fn follow(path: &Path) -> Trail {
    Resolver::default().follow(path)
}

/// The same place, with no link before its last name.
pub(crate) fn follow_parent(path: &Path) -> PathBuf {
    let split = path.parent().zip(path.file_name());
    split.map_or_else(|| path.into(), |(parent, name)| follow(parent).real.join(name))
}

/// Takes `..` out of a path whose leading folders are real.
pub(crate) fn tidy(path: PathBuf) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidied, component| {
        match component {
            Component::ParentDir => drop(tidied.pop()),
            other => tidied.push(other),
        }
        tidied
    })
}

pub(crate) fn kind_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// One version of one file. No user can set a ctime, so any change gives another stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub seconds: i64,
    pub nanoseconds: u32,
    /// It is a file with more than one hard link.
    pub has_other_names: bool,
}

impl Stamp {
    /// How far a fine timestamp may lag behind the clock, with room to spare.
    pub(crate) const TICK: Duration = Duration::from_millis(25);

    pub(crate) fn changed(&self) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::new(self.seconds.try_into().ok()?, self.nanoseconds))
    }

    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ by platform")]
    pub(crate) fn of(stat: &Stat) -> Self {
        Self {
            device: stat.st_dev as u64,
            inode: stat.st_ino as u64,
            seconds: stat.st_ctime as i64,
            nanoseconds: stat.st_ctime_nsec as u32,
            has_other_names: stat.st_nlink > 1 && kind_of(stat) == FileType::RegularFile,
        }
    }

    pub(crate) fn at(path: &Path) -> Option<Self> {
        rustix::fs::lstat(path).ok().as_ref().map(Self::of)
    }
}
