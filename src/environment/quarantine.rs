//! Keeps helpers, which run on the host, away from anything that a jail could have written.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use crate::host::ground::Ground;
use crate::host::resolve::follow;
use crate::plan::Plan;
use crate::policy::Policy;

pub(super) struct Quarantine<'a> {
    policy: &'a Policy,
    plan: Option<&'a Plan>,
    /// What stands in for the plan's knowledge when there is no jail.
    unconfined: Ground,
}

impl<'a> Quarantine<'a> {
    pub(super) fn new(policy: &'a Policy, plan: Option<&'a Plan>) -> Self {
        let mut unconfined = Ground::of(&policy.launcher);
        unconfined.now.extend(policy.workspace().map(Into::into));
        Self { policy, plan, unconfined }
    }

    /// The launcher's own variables, without the paths that a jail can write. That covers `PATH`,
    /// and also the likes of `PYTHONPATH`, `VIRTUAL_ENV` and `LD_LIBRARY_PATH`. A string of options
    /// that names such a path goes whole.
    pub(super) fn variables(&self) -> Vec<(OsString, OsString)> {
        let clean = |(name, value): &(OsString, OsString)| {
            if name == "HOME" {
                return Some((name.clone(), value.clone()));
            }
            let safe = |part: &PathBuf| {
                if part.is_absolute() { !self.is_writable(part) } else { name != "PATH" }
            };
            let parts: Vec<_> = env::split_paths(value).filter(safe).collect();
            let value = env::join_paths(&parts).ok().filter(|_| !parts.is_empty())?;
            let is_tainted = paths_in(&value.to_string_lossy()).any(|path| self.is_writable(path));
            (!is_tainted).then(|| (name.clone(), value))
        };
        self.policy.launcher.variables.iter().filter_map(clean).collect()
    }

    /// The file to run for `words`, or why none may be. A script or a file to print is as
    /// dangerous as the program, so arguments are held to the same test.
    pub(super) fn program(
        &self,
        words: &[String],
        search: Option<&OsStr>,
    ) -> Result<PathBuf, String> {
        let name = words.first().ok_or("names no program")?;
        let program = if let Some(rest) = name.strip_prefix("~/") {
            self.policy.launcher.home.join(rest)
        } else if name.starts_with('/') {
            name.into()
        } else if name.contains('/') {
            return Err(
                "is refused: its program must be a name on PATH, an absolute path or ~/...".into(),
            );
        } else {
            let runnable = |file: &PathBuf| {
                file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok()
            };
            let folders = env::split_paths(search.unwrap_or("/usr/bin:/bin".as_ref()));
            let found = folders.map(|folder| folder.join(name)).find(runnable);
            found.ok_or("is not on PATH, leaving out the folders that a jail can write")?
        };
        if self.is_writable(&program) {
            return Err("is refused: a jail can write its program".into());
        }
        let arguments = words[1..].iter().flat_map(|word| word.split('=')).map(Path::new);
        if arguments.filter(|path| path.is_absolute()).any(|path| self.is_writable(path)) {
            return Err("is refused: a jail can write a path among its arguments".into());
        }
        Ok(program)
    }

    /// Whether this jail, or an earlier one, could decide what is found at `path`.
    fn is_writable(&self, path: &Path) -> bool {
        match self.plan {
            Some(plan) => plan.can_write(path),
            None => self.unconfined.touches(&follow(path)),
        }
    }
}

/// The absolute paths in options such as `--require "/a b"`, `--import=/a` and `-I/a`.
fn paths_in(options: &str) -> impl Iterator<Item = &Path> {
    let words = options.split(|c: char| c.is_whitespace() || "=,\"'".contains(c));
    let words = words.map(|word| match word.starts_with('-') {
        true => word.find('/').map_or("", |at| &word[at..]),
        false => word,
    });
    let quoted = options.split(['"', '\'']).skip(1);
    // The whole value has been judged as a list.
    words.chain(quoted).filter(move |it| it.starts_with('/') && *it != options).map(Path::new)
}
