//! What this host's kernel lets the backends do.

/// Whether AppArmor denies capabilities in a user namespace, as on Ubuntu.
pub(super) fn restricts_user_namespaces() -> bool {
    let setting = std::fs::read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns");
    setting.is_ok_and(|setting| setting.starts_with(b"1"))
}

/// Whether Landlock rules on connecting to a path, as it does from version 9.
pub(crate) fn landlock_closes_sockets() -> bool {
    has_landlock(9)
}

pub(crate) fn landlock_judges_truncation() -> bool {
    has_landlock(3)
}

#[cfg(target_os = "linux")]
fn has_landlock(least: i32) -> bool {
    crate::sys::confine::landlock_version().is_ok_and(|version| version >= least)
}

#[cfg(not(target_os = "linux"))]
fn has_landlock(_: i32) -> bool {
    false
}
