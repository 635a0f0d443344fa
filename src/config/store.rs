//! What vis-jail remembers between runs: approvals, the config files it used, and its workspaces.
//!
//! The file is a header and one record for each path, each ended by a NUL, since that is the only
//! byte that no path holds. Readers take no lock, because a writer replaces the file whole.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::ConfigError;
use crate::state::make_folder;

const HEADER: &[u8] = b"vis-jail trust 1";
const NAME: &str = "trust";

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Store {
    /// Each config file that a jail has used, with the digest that was approved, if one was.
    pub files: BTreeMap<PathBuf, Option<String>>,
    /// Each folder that was picked as a workspace.
    pub workspaces: BTreeSet<PathBuf>,
    /// Each folder that a jail could write while it was no project.
    pub plain_folders: BTreeSet<PathBuf>,
}

impl Store {
    pub(super) fn read(state_dir: &Path) -> Result<Self, ConfigError> {
        let path = state_dir.join(NAME);
        match fs::read(&path) {
            Ok(bytes) => Self::decode(&bytes).ok_or_else(|| {
                let fix = "upgrade vis-jail, or delete the file and approve your projects again";
                io::Error::other(format!("it is damaged or from a newer version; {fix}"))
            }),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(error),
        }
        .map_err(|cause| ConfigError::Store { path, cause })
    }

    /// Applies `change` to the newest state, while no other process can.
    pub(super) fn update<T>(
        state_dir: &Path,
        change: impl FnOnce(&mut Self) -> T,
    ) -> Result<T, ConfigError> {
        let failed = |cause| ConfigError::Store { path: state_dir.join(NAME), cause };
        let _lock = lock(state_dir).map_err(|cause| {
            let fix = "set XDG_STATE_HOME to a folder of your own that you can write";
            failed(io::Error::new(cause.kind(), format!("{cause}\n  fix: {fix}")))
        })?;
        let mut store = Self::read(state_dir)?;
        let outcome = change(&mut store);
        store.workspaces.retain(|workspace| !is_gone(workspace));
        store.plain_folders.retain(|folder| !is_gone(folder));
        store.files.retain(|file, approved| approved.is_some() || !is_gone(file));
        store.write(state_dir).map_err(failed)?;
        Ok(outcome)
    }

    /// Records a file as used, and its target, which may lie in a jail that does not hold the link.
    pub(super) fn protect(&mut self, file: &Path) {
        for path in file.canonicalize().into_iter().chain([file.to_owned()]) {
            self.files.entry(path).or_default();
        }
    }

    pub(super) fn approved(&self, file: &Path) -> Option<&str> {
        self.files.get(file)?.as_deref()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut records = bytes.strip_suffix(b"\0")?.split(|&byte| byte == 0);
        records.next().filter(|&header| header == HEADER)?;
        let (mut files, mut workspaces, mut plain) = (Vec::new(), Vec::new(), Vec::new());
        for record in records {
            let space = record.iter().position(|&byte| byte == b' ')?;
            let path = PathBuf::from(OsStr::from_bytes(&record[space + 1..]));
            match str::from_utf8(&record[..space]).ok()? {
                "workspace" => workspaces.push(path),
                "plain" => plain.push(path),
                "used" => files.push((path, None)),
                kind => files.push((path, Some(kind.strip_prefix("approved:")?.to_owned()))),
            }
        }
        Some(Self {
            files: BTreeMap::from_iter(files),
            workspaces: BTreeSet::from_iter(workspaces),
            plain_folders: BTreeSet::from_iter(plain),
        })
    }

    fn write(&self, state_dir: &Path) -> io::Result<()> {
        let files = self.files.iter().map(|(path, approved)| {
            (approved.as_ref().map_or("used".into(), |digest| format!("approved:{digest}")), path)
        });
        let workspaces = self.workspaces.iter().map(|path| ("workspace".to_owned(), path));
        let plain = self.plain_folders.iter().map(|path| ("plain".to_owned(), path));
        let mut bytes = [HEADER, b"\0"].concat();
        for (kind, path) in files.chain(workspaces).chain(plain) {
            bytes.extend([kind.as_bytes(), b" ", path.as_os_str().as_bytes(), b"\0"].concat());
        }
        let draft = state_dir.join("trust.new");
        let mut file = File::create(&draft)?;
        file.write_all(&bytes)?;
        file.sync_data()?;
        fs::rename(draft, state_dir.join(NAME))
    }
}

fn lock(state_dir: &Path) -> io::Result<File> {
    make_folder(state_dir)?;
    let lock = File::create(state_dir.join("trust.lock"))?;
    lock.lock()?;
    Ok(lock)
}

/// Whether nothing is at `path`. A path that cannot be examined may still be there.
pub(super) fn is_gone(path: &Path) -> bool {
    path.symlink_metadata()
        .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
}
