//! The file that `--events` writes.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use rustix::fs::{Access, OFlags};
use serde::Serialize;
use vis_jail::events::Event;

use crate::failure::{Failure, USAGE};

/// It goes up only when a field is removed or changes its meaning.
const VERSION: u32 = 1;

pub struct EventLog {
    file: File,
    /// The real path, if it is a file and not a stream.
    path: Option<PathBuf>,
    complaint: Once,
}

#[derive(Serialize)]
struct Line<'a> {
    version: u32,
    time: String,
    #[serde(flatten)]
    event: &'a Event,
}

impl EventLog {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let opened = Self::open_unplanted(path);
        opened.map_err(|error| {
            Failure::new(USAGE, format!("cannot write events to {}: {error}", path.display()))
        })
    }

    /// An earlier jail may have left a link there, to lead this write out or to keep a way in.
    fn open_unplanted(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let is_descriptor = path.starts_with("/dev") || path.starts_with("/proc");
        let may_be_planted = |link: &&Path| {
            let folder = link.parent().filter(|folder| folder.parent().is_some());
            link.is_symlink()
                && folder.is_some_and(|it| rustix::fs::access(it, Access::WRITE_OK).is_ok())
        };
        if let Some(link) = path.ancestors().find(may_be_planted).filter(|_| !is_descriptor) {
            return Err(io::Error::other(format!(
                "{} is a link; give the real path",
                link.display()
            )));
        }
        // A pipe with no reader fails instead of hanging.
        let no_follow = if is_descriptor { 0 } else { libc::O_NOFOLLOW };
        let flags = libc::O_NONBLOCK | no_follow;
        let file = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(flags)
            .open(&path)?;
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        let found = file.metadata()?;
        if found.is_file() && found.nlink() > 1 {
            return Err(io::Error::other(
                "it has another name too, through which it could be changed",
            ));
        }
        let path = found.is_file().then(|| path.canonicalize().ok()).flatten();
        Ok(Self { file, path, complaint: Once::new() })
    }

    pub fn file(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// One write for each line, so that runs which share the file do not mix theirs.
    pub fn write(&self, event: &Event) {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let line =
            serde_json::to_string(&Line { version: VERSION, time, event }).map_err(io::Error::from);
        if let Err(error) = line.and_then(|line| (&self.file).write_all((line + "\n").as_bytes())) {
            self.complaint
                .call_once(|| anstream::eprintln!("vis-jail: events are being lost: {error}"));
        }
    }
}
