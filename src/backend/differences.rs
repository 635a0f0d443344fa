//! What differs by backend, on this host.

use super::Backend;
use super::kernel::{landlock_closes_sockets, restricts_user_namespaces};

impl Backend {
    /// Each way in which backends differ, and how this one behaves on this host.
    pub fn differences(self) -> Vec<(&'static str, &'static str)> {
        let choose = |mounted, landlock, seatbelt| match self {
            Self::Namespaces | Self::Bwrap => mounted,
            Self::Seatbelt => seatbelt,
            _ => landlock,
        };
        let covered = match self == Self::Bwrap && restricts_user_namespaces() {
            true => "the jail is stopped",
            false => "covered after a brief window",
        };
        let sockets = match landlock_closes_sockets() {
            true => "closed",
            false => "closed if they were bound before the launch, by a full path",
        };
        let limits = if crate::process::limits::has_cgroup() { "cgroup v2" } else { "sampled" };
        let by_variables = "through HOME and TMPDIR";
        vec![
            ("what is not granted", choose("absent", "unreadable; names may show", "unreadable")),
            ("private home and temp", choose("at their usual paths", by_variables, by_variables)),
            ("deny_read in a writable root", choose("enforced", "refused", "enforced")),
            ("a denied path made meanwhile", choose(covered, "a write is prevented", "prevented")),
            ("host sockets in granted folders", choose(sockets, "closed", "closed")),
            ("programs that ignore the proxy", choose("work", "work", "refused")),
            ("loopback", choose("the jail's own", "the jail's own", "the host's; listed ports")),
            ("drafts", choose("work", "refused", "refused")),
            ("memory and process limits", limits),
        ]
    }
}
