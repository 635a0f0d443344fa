//! The system's programs, libraries and public configuration.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::survey::{Survey, built_in};
use crate::host::hostile;
use crate::policy::Origin;
use crate::policy::files::Access;
use crate::policy::files::denies::Denial;
use crate::policy::files::rules::{Cause, Supply};

#[cfg(target_os = "linux")]
pub(super) const FOLDERS: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/gnu/store",
    // SUSE keeps its trust store here.
    "/var/lib/ca-certificates",
    // Runtimes size their thread pools and heaps by these.
    "/sys/devices/system",
    CGROUPS,
];
#[cfg(not(target_os = "linux"))]
pub(super) const FOLDERS: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/nix/store",
    "/System/Library",
    "/Library/Apple",
    "/Library/Developer",
    "/Library/Frameworks",
    "/Library/Java",
    "/Applications/Xcode.app",
    "/var/db/timezone",
    "/var/select",
];

const CGROUPS: &str = "/sys/fs/cgroup";

pub(super) const BIN_FOLDERS: &[&str] =
    &["/usr/bin", "/usr/sbin", "/bin", "/sbin", "/usr/local/bin", "/usr/local/sbin"];

/// Secrets that a user may be able to read through a group.
const GROUP_SECRETS: &[&str] = &["/etc/shadow", "/etc/ssl/private"];
const SHADOW_COPIES: &[&str] = &["/etc/shadow-", "/etc/gshadow", "/etc/gshadow-"];

pub(super) fn grant(survey: &mut Survey) {
    // Version 1 is a dozen mounts, which every launch would pay for.
    let has_one_hierarchy = Path::new(CGROUPS).join("cgroup.controllers").exists();
    for folder in FOLDERS.iter().filter(|&&it| it != CGROUPS || has_one_hierarchy) {
        let trail = survey.resolver.follow(Path::new(folder));
        if trail.is_folder() && survey.rules.granted(&trail.real).is_some() {
            survey.keep_links(&trail);
        } else if trail.is_folder() {
            survey.grant(&trail, Supply::Host(Access::ReadOnly), built_in("a system folder"));
        }
    }
}

/// Hides the configuration that is not public, but that this user could read all the same.
pub(super) fn hide_secrets(survey: &mut Survey) {
    let readable = |path: &&&str| rustix::fs::access(**path, rustix::fs::Access::READ_OK).is_ok();
    let mut secrets: Vec<PathBuf> = Vec::new();
    if rustix::process::geteuid().is_root() {
        not_public(Path::new("/etc"), usize::MAX, &mut secrets);
        not_public(Path::new("/usr/local/etc"), usize::MAX, &mut secrets);
        not_public(Path::new("/opt"), 1, &mut secrets);
    } else {
        secrets.extend(GROUP_SECRETS.iter().filter(readable).map(PathBuf::from));
        if !secrets.is_empty() {
            secrets.extend(SHADOW_COPIES.iter().filter(readable).map(PathBuf::from));
        }
    }
    for secret in secrets {
        let secret = survey.resolver.follow(&secret).real;
        // What the user granted by name is theirs to give.
        let by_default = |root: &Path| FOLDERS.iter().any(|folder| root.ends_with(&folder[1..]));
        let holds_a_grant = survey.rules.grants.keys().any(|root| root.starts_with(&secret));
        if !holds_a_grant
            && survey.rules.grant_over(&secret).is_some_and(|(root, _)| by_default(root))
        {
            let cause =
                Cause::Other("it is system configuration that is not public", Origin::BuiltIn);
            survey.rules.limit(secret, Denial::Read, cause);
        }
    }
}

/// Root owns these files, so it needs no capability to read them.
fn not_public(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    let entries =
        hostile::entries(folder).filter(|it| it.file_type().is_ok_and(|it| !it.is_symlink()));
    for (metadata, entry) in entries.filter_map(|entry| Some((entry.metadata().ok()?, entry))) {
        let for_others = if metadata.is_dir() { 0o001 } else { 0o004 };
        if metadata.mode() & for_others == 0 {
            found.push(entry.path());
        } else if metadata.is_dir() && depth > 1 {
            not_public(&entry.path(), depth - 1, found);
        }
    }
}
