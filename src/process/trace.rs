//! Watches a jail's file system calls, to report those that its rules refuse.
//!
//! It only observes. Every call goes on to the kernel, where the rules are enforced.

use std::collections::HashSet;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use libc::*;

use crate::events::{Event, Observer};
use crate::plan::layout::GrantKind;
use crate::plan::{Action, Plan};
use crate::sync::lock;
use crate::sys::notify::read_memory;

/// Past this many, the paths that have been judged already are forgotten.
const MOST_REMEMBERED: usize = 100_000;

pub(crate) struct Call {
    pub number: c_long,
    /// The argument that is a path. A folder's descriptor comes before it, if `is_at`.
    path: usize,
    is_at: bool,
    intent: Intent,
}

#[derive(Clone, Copy)]
enum Intent {
    Always(Action),
    /// The argument after the path has `open` flags.
    Open,
}

const READ: Intent = Intent::Always(Action::Read);
const WRITE: Intent = Intent::Always(Action::Write);

const fn at(number: c_long, path: usize, intent: Intent) -> Call {
    Call { number, path, is_at: true, intent }
}

const fn plain(number: c_long, path: usize, intent: Intent) -> Call {
    Call { number, path, is_at: false, intent }
}

pub(crate) fn calls() -> impl Iterator<Item = &'static Call> {
    const EVERYWHERE: &[Call] = &[
        at(SYS_openat, 1, Intent::Open),
        at(SYS_newfstatat, 1, READ),
        at(SYS_statx, 1, READ),
        at(SYS_faccessat, 1, READ),
        at(SYS_faccessat2, 1, READ),
        plain(SYS_chdir, 0, READ),
        plain(SYS_execve, 0, Intent::Always(Action::Exec)),
        plain(SYS_truncate, 0, WRITE),
        at(SYS_mkdirat, 1, WRITE),
        at(SYS_unlinkat, 1, WRITE),
        at(SYS_fchmodat, 1, WRITE),
        at(SYS_symlinkat, 2, WRITE),
        at(SYS_linkat, 3, WRITE),
        at(SYS_renameat2, 1, WRITE),
        at(SYS_renameat2, 3, WRITE),
    ];
    #[cfg(target_arch = "x86_64")]
    const OLDER: &[Call] = &[
        plain(SYS_open, 0, Intent::Open),
        plain(SYS_stat, 0, READ),
        plain(SYS_access, 0, READ),
        plain(SYS_creat, 0, WRITE),
        plain(SYS_mkdir, 0, WRITE),
        plain(SYS_rmdir, 0, WRITE),
        plain(SYS_unlink, 0, WRITE),
        plain(SYS_chmod, 0, WRITE),
        plain(SYS_symlink, 1, WRITE),
        plain(SYS_link, 1, WRITE),
        plain(SYS_rename, 0, WRITE),
        plain(SYS_rename, 1, WRITE),
        at(SYS_renameat, 1, WRITE),
        at(SYS_renameat, 3, WRITE),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    const OLDER: &[Call] = &[];
    EVERYWHERE.iter().chain(OLDER)
}

/// Gives the function that is shown each call: its thread, its number and its arguments.
pub(crate) fn tracer(
    plan: Arc<Plan>,
    observer: Observer,
) -> Arc<dyn Fn(u32, i64, [u64; 6]) + Send + Sync> {
    let judged = Mutex::new(HashSet::new());
    Arc::new(move |thread, number, arguments| {
        for call in calls().filter(|call| call.number == number) {
            let Some(path) = call.path(thread, &arguments) else { continue };
            let action = call.action(&arguments);
            let mut judged = lock(&judged);
            if judged.len() >= MOST_REMEMBERED {
                judged.clear();
            }
            if judged.insert((path.clone(), action as u8))
                && let Some(refusal) = refusal(&plan, action, &path)
            {
                observer.emit(|| refusal);
            }
        }
    })
}

impl Call {
    fn action(&self, arguments: &[u64; 6]) -> Action {
        let writes = (O_WRONLY | O_RDWR | O_TRUNC) as u64;
        match self.intent {
            Intent::Always(action) => action,
            Intent::Open if arguments[self.path + 1] & writes != 0 => Action::Write,
            Intent::Open => Action::Read,
        }
    }

    fn path(&self, thread: u32, arguments: &[u64; 6]) -> Option<PathBuf> {
        let mut bytes = [0; PATH_MAX as usize];
        read_memory(thread as i32, arguments[self.path], &mut bytes).ok()?;
        let named =
            Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes()));
        if named.is_absolute() {
            return Some(named.into());
        }
        named.components().next()?;
        let base = match self.is_at.then(|| arguments[self.path - 1] as c_int) {
            None | Some(AT_FDCWD) => format!("/proc/{thread}/cwd"),
            Some(folder) => format!("/proc/{thread}/fd/{folder}"),
        };
        Some(std::fs::read_link(base).ok()?.join(named))
    }
}

/// Programs look for many files that no host has. Only what would have worked outside counts.
fn refusal(plan: &Plan, action: Action, path: &Path) -> Option<Event> {
    let works = |path: &Path| {
        path.exists() || action == Action::Write && path.parent().is_some_and(Path::exists)
    };
    let is_jails_own = ["/proc", "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr"]
        .iter()
        .any(|own| path.starts_with(own));
    if is_jails_own || !works(path) {
        return None;
    }
    let verdict = plan.verdict(action, path);
    let (layout, path) = (&plan.layout, verdict.path);
    let leads_to_grant =
        layout.grants.iter().any(|grant| grant.target != path && grant.target.starts_with(&path));
    let private = layout.grant_above(&path).filter(|grant| grant.kind == GrantKind::Private);
    let has_own_copy = private.is_some_and(|grant| {
        let inside = path.strip_prefix(&grant.target).unwrap_or(&path);
        action == Action::Write || grant.source.join(inside).exists()
    });
    let access = match action {
        Action::Read => "read",
        Action::Write => "write",
        Action::Exec => "exec",
    };
    (!verdict.allowed && !leads_to_grant && !has_own_copy).then(|| Event::FileRefused {
        path,
        access: access.into(),
        reason: verdict.reason,
        fix: verdict.fix,
    })
}
