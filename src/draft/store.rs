//! Where drafts are kept in vis-jail's state, which no jail can reach.
//!
//! `drafts.v1/PROJECT/NAME/` holds `record`, `bases`, an unsettled run's census, the upper layer
//! `upper/`, that of the private home, the draft's own temp folder, and overlayfs's work folders.
//! A lock on it marks it in use.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::node::{Base, Node, Time};
use super::terms::Terms;
use super::upper::Upper;
use crate::Error;
use crate::error::Step;
use crate::host::{hostile, resolve};
use crate::policy::Policy;
use crate::state::{folder_name, make_folder, replace_file, unique_name};

const HEADER: &[u8] = b"vis-jail draft 1\n";
const RECORD: &str = "record";
const BASES: &str = "bases";
/// The start of the name of a draft that is being removed. No draft's own name has a dot there.
const DISCARDED: &str = ".discarded";
const LONGEST_NAME: usize = 48;
/// `draft list` takes a lock for a moment, to see whether it can.
const LOCK_WAITS: [Duration; 20] = [Duration::from_millis(5); 20];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub began: Time,
    pub project: OsString,
    /// Each folder or file that some run has drafted.
    pub layers: Vec<OsString>,
    pub terms: Terms,
    /// The git indexes that have a copy in the draft's folder.
    pub indexes: Vec<OsString>,
    pub leftovers: Leftovers,
}

/// What an apply may have left in the user's folders, if it was killed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Leftovers {
    pub staged: Vec<OsString>,
    /// Folders that were made writable, and their own modes.
    pub unlocked: Vec<(OsString, u32)>,
}

pub(super) type Bases = BTreeMap<OsString, Base>;

/// The folder of one draft, which need not exist.
#[derive(Clone, Debug)]
pub(super) struct Folder {
    pub name: String,
    pub path: PathBuf,
}

/// Keeps every other jail, apply and discard away from a draft.
pub(super) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing it is not enough while another thread's child holds a copy.
        drop(self.0.unlock());
    }
}

impl Record {
    pub(super) fn new(project: &Path) -> Self {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let began = (now.as_secs().cast_signed(), now.subsec_nanos());
        Self { began, project: project.into(), ..Self::default() }
    }

    /// The layers that lie in no other, in order.
    pub(super) fn outermost_layers(&self) -> Vec<&Path> {
        let mut layers: Vec<_> = self.layers.iter().map(Path::new).collect();
        layers.sort_unstable();
        layers.dedup_by(|inner, outer| inner.starts_with(outer));
        layers
    }
}

fn top(policy: &Policy) -> PathBuf {
    resolve::follow(&policy.launcher.state_dir).real.join("drafts.v1")
}

impl Folder {
    pub(super) fn of(policy: &Policy, name: &str) -> Result<Self, Error> {
        let path = top(policy).join(folder_name(policy.project())).join(name);
        let folder = Self { name: name.into(), path };
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        let starts_well = name.starts_with(|it: char| it.is_ascii_alphanumeric());
        match starts_well && name.len() <= LONGEST_NAME && name.chars().all(is_plain) {
            true => Ok(folder),
            false => Err(folder.refusal(format!(
                "a name is up to {LONGEST_NAME} letters, digits, dots, dashes and underscores, \
                 and starts with a letter or a digit"
            ))),
        }
    }

    /// The drafts of every project.
    pub(super) fn all(policy: &Policy) -> impl Iterator<Item = Self> {
        let drafts = hostile::entries(&top(policy)).flat_map(|it| hostile::entries(&it.path()));
        let folder = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok().filter(|it| !it.starts_with('.'))?;
            Some(Self { name, path: entry.path() }).filter(Self::exists)
        };
        drafts.filter_map(folder)
    }

    pub(super) fn exists(&self) -> bool {
        self.record_path().exists()
    }

    pub(super) fn record_path(&self) -> PathBuf {
        self.path.join(RECORD)
    }

    pub(super) fn upper_path(&self) -> PathBuf {
        self.path.join("upper")
    }

    pub(super) fn upper(&self) -> Upper {
        Upper::new(self.upper_path())
    }

    pub(super) fn refusal(&self, reason: impl Into<String>) -> Error {
        Error::Name { name: format!("draft {:?}", self.name), reason: reason.into() }
    }

    /// Makes the folder if need be.
    pub(super) fn lock(&self) -> Result<Lock, Error> {
        let attempt = || {
            make_folder(&self.path)?;
            let file = File::open(&self.path)?;
            let identity = Node::of(&rustix::fs::fstat(&file)?).identity;
            match file.try_lock() {
                Err(fs::TryLockError::WouldBlock) => return Ok(None),
                locked => locked?,
            }
            // Otherwise it was discarded meanwhile.
            let is_current = Node::at(&self.path).is_some_and(|it| it.identity == identity);
            io::Result::Ok(is_current.then_some(Lock(file)))
        };
        for wait in LOCK_WAITS {
            match attempt().step(|| format!("lock {}", self.path.display()))? {
                Some(lock) => return Ok(lock),
                None => std::thread::sleep(wait),
            }
        }
        Err(self.refusal(
            "a jail or an apply is using it; end that first. For several commands at once, \
             use `vis-jail start NAME --draft DRAFT` and `vis-jail exec`",
        ))
    }

    pub(super) fn is_in_use(&self) -> bool {
        File::open(&self.path).is_ok_and(|folder| folder.try_lock_shared().is_err())
    }

    pub(super) fn record(&self) -> Result<Option<Record>, Error> {
        self.read(RECORD)
    }

    pub(super) fn existing_record(&self) -> Result<Record, Error> {
        self.record()?.ok_or_else(|| self.refusal("it has been applied or discarded"))
    }

    pub(super) fn bases(&self) -> Result<Bases, Error> {
        self.read(BASES).map(Option::unwrap_or_default)
    }

    pub(super) fn save_record(&self, record: &Record) -> Result<PathBuf, Error> {
        self.write(RECORD, record)
    }

    pub(super) fn save_bases(&self, bases: &Bases) -> Result<PathBuf, Error> {
        self.write(BASES, bases)
    }

    pub(super) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let path = self.path.join(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.step(|| format!("read {}", path.display()))?,
        };
        let decoded = bytes.strip_prefix(HEADER).and_then(|it| postcard::from_bytes(it).ok());
        decoded.map(Some).ok_or_else(|| {
            self.refusal(format!(
                "it is damaged, or from another version of vis-jail; its files are in {}, \
                 and `vis-jail draft discard` removes it",
                self.upper_path().display()
            ))
        })
    }

    pub(super) fn write(&self, name: &str, value: &impl Serialize) -> Result<PathBuf, Error> {
        let path = self.path.join(name);
        let mut bytes = HEADER.to_vec();
        let encoded = postcard::to_extend(value, &mut bytes).map_err(io::Error::other);
        let written = encoded.and_then(|()| replace_file(&path, &bytes));
        written.step(|| format!("write {}", path.display())).map(|()| path)
    }

    /// One rename ends the draft, so half of one is never left to be applied.
    pub(super) fn remove(&self, _held: &Lock) -> Result<(), Error> {
        let remove = || {
            let discarded = self.path.with_file_name(unique_name(DISCARDED));
            fs::rename(&self.path, &discarded)?;
            hostile::remove_tree(&discarded)
        };
        remove().step(|| format!("remove {}", self.path.display()))?;
        // A removal that was killed has left its folder, but not its lock.
        for entry in self.path.parent().into_iter().flat_map(hostile::entries) {
            if entry.file_name().as_encoded_bytes().starts_with(DISCARDED.as_bytes())
                && let Ok(lock) = File::open(entry.path())
                && lock.try_lock().is_ok()
            {
                drop(hostile::remove_tree(&entry.path()));
            }
        }
        Ok(())
    }
}
