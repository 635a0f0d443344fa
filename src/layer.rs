//! The layers of a jail that a test can take away, to see the security harness notice.
//!
//! Only the library's own test binary can. In every other build, each layer is always there.

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) enum Layer {
    Covers,
    ReadOnlyMounts,
    Landlock,
    Seccomp,
    NetworkNamespace,
    IpcNamespace,
    EnvironmentFilter,
    AddressCheck,
}

/// Names the missing layer.
#[cfg(test)]
pub(crate) const VARIABLE: &str = "VIS_JAIL_TEST_WITHOUT";

/// The variable and its value, for an init.
#[cfg(test)]
pub(crate) fn setting() -> Option<String> {
    std::env::var(VARIABLE).ok().map(|name| format!("{VARIABLE}={name}"))
}

impl Layer {
    #[cfg(not(test))]
    pub(crate) const fn is_missing(self) -> bool {
        false
    }

    #[cfg(test)]
    pub(crate) fn is_missing(self) -> bool {
        std::env::var(VARIABLE).is_ok_and(|name| name == format!("{self:?}"))
    }
}
