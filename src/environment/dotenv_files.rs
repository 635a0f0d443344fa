//! A folder's `.env` and `.env.local`. A jail may have written them, or put links in their place.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::dotenv::{self, Assignment};
use crate::events::Observer;
use crate::host::text_file;
use crate::plan::Plan;
use crate::policy::environment::{EnvironmentPolicy, require_settable};
use crate::policy::{Origin, Source, Sourced};

/// From the lowest to the highest.
const NAMES: [&str; 2] = [".env.local", ".env"];
const MOST_WARNINGS: usize = 10;

pub(super) struct DotenvFiles(Vec<DotenvFile>);

struct DotenvFile {
    assignments: BTreeMap<String, Sourced<OsString>>,
    /// Whether the jail could read the file itself.
    readable: bool,
}

impl DotenvFiles {
    pub(super) fn read(folder: &Path, plan: Option<&Plan>, observer: &Observer) -> Self {
        let read = |name: &&str| {
            let path = folder.join(name);
            let refuse = |why| observer.warn(format!("{} is not loaded: {why}", path.display()));
            let (bytes, readable) = content(&path, plan).map_err(refuse).ok()??;
            // Nobody asked for a denied file to be loaded, so its faults are not worth a word.
            let observer = if readable { observer } else { &Observer::default() };
            Some(DotenvFile { assignments: assignments(&bytes, path.into(), observer), readable })
        };
        Self(NAMES.iter().filter_map(read).collect())
    }

    /// What is loaded with no entry asking for it. Of two with one name, the later wins.
    pub(super) fn loaded<'a>(
        &'a self,
        rules: &'a EnvironmentPolicy,
        confined: bool,
    ) -> impl Iterator<Item = (&'a String, &'a Sourced<OsString>)> {
        let all = self.0.iter().filter(|file| file.readable).flat_map(|file| &file.assignments);
        let guarded = |name: &str| {
            rules.guards(|source| matches!(source, Source::Dotenv(from) if from == name))
        };
        all.filter(move |(name, _)| require_settable(name).is_ok() && !(confined && guarded(name)))
    }

    /// What a `{dotenv: NAME}` entry gets, from a denied file too.
    pub(super) fn declared(&self, name: &str) -> Option<&Sourced<OsString>> {
        self.0.iter().rev().find_map(|file| file.assignments.get(name))
    }
}

/// The file's bytes, and whether the jail could read them itself.
fn content(path: &Path, plan: Option<&Plan>) -> io::Result<Option<(Vec<u8>, bool)>> {
    let can_read = |path: &Path| plan.is_none_or(|plan| plan.can_read(path));
    let status = match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        status => status?,
    };
    let real = if status.is_symlink() { &path.canonicalize()? } else { path };
    // A directory named .env is a virtualenv.
    if status.is_dir() || (status.is_symlink() && real.is_dir()) {
        return Ok(None);
    }
    if status.is_symlink() && !can_read(real) {
        return Err(io::Error::other("it is a link to a file that the jail cannot read"));
    }
    // With no link followed, what is read is what was judged, whatever a running jail swaps in.
    match (text_file::read_without_links(real), can_read(path)) {
        (Err(_), false) => Ok(None),
        (bytes, readable) => Ok(Some((bytes?, readable))),
    }
}

fn assignments(
    bytes: &[u8],
    path: Arc<Path>,
    observer: &Observer,
) -> BTreeMap<String, Sourced<OsString>> {
    let mut warnings = 0;
    let mut warn = |line: u32, what: std::fmt::Arguments| {
        warnings += 1;
        if warnings <= MOST_WARNINGS {
            observer.warn(format!("{}:{line}: {what}", path.display()));
        }
    };
    let mut found = BTreeMap::new();
    for parsed in dotenv::parse(bytes) {
        match parsed {
            Ok(Assignment { name, value, line }) => {
                if let Err(why) = require_settable(&name) {
                    warn(line, format_args!("{name} is dropped: {why}"));
                }
                found.insert(name, Sourced::new(value, Origin::File { path: path.clone(), line }));
            }
            Err((line, why)) => warn(line, format_args!("the line is skipped: {why}")),
        }
    }
    if warnings > MOST_WARNINGS {
        observer.warn(format!(
            "{}: {} more lines are skipped",
            path.display(),
            warnings - MOST_WARNINGS
        ));
    }
    found
}
