//! The many system calls that change files, each put as one of a few requests.

use libc::*;

use super::super::caller::Caller;
use crate::backend::linux::system_calls::{FCHMODAT2, RENAMEAT};

/// Every call that [`Request::of`] knows, but for those that open or only ask.
#[rustfmt::skip]
pub(in super::super) const CHANGES: &[c_long] = &[
    SYS_mkdirat, SYS_mknodat, SYS_symlinkat, SYS_linkat, SYS_unlinkat, RENAMEAT, SYS_renameat2,
    SYS_truncate, SYS_fchmod, SYS_fchmodat, FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat,
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr,
    SYS_fremovexattr,
];
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
pub(in super::super) const OLDER_CHANGES: &[c_long] = &[
    SYS_creat, SYS_mkdir, SYS_mknod, SYS_symlink, SYS_link, SYS_unlink, SYS_rmdir, SYS_rename,
    SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat,
];
#[cfg(not(target_arch = "x86_64"))]
pub(in super::super) const OLDER_CHANGES: &[c_long] = &[];

/// A path in the caller's memory.
#[derive(Clone, Copy)]
pub(in super::super) struct Named {
    /// The descriptor that it is relative to.
    pub base: c_int,
    /// The argument that points to it.
    pub argument: usize,
}

/// An existing file.
#[derive(Clone, Copy)]
pub(in super::super) enum Subject {
    /// With `AT_` flags.
    Named(Named, c_int),
    Open(c_int),
}

pub(in super::super) enum Request {
    Open {
        path: Named,
        flags: c_int,
        mode: u32,
    },
    Make(Named, New),
    Link(Subject, Named),
    Remove {
        path: Named,
        flags: c_int,
    },
    Rename {
        from: Named,
        to: Named,
        flags: u32,
    },
    Set(Subject, Attribute),
    /// Only asks.
    MayWrite(Subject),
}

#[derive(Clone, Copy)]
pub(in super::super) enum New {
    Folder {
        mode: u32,
    },
    Node {
        mode: u32,
    },
    /// Its text is the first argument.
    Link,
}

#[derive(Clone, Copy)]
pub(in super::super) enum Attribute {
    Length(i64),
    Mode(u32),
    Owner(u32, u32),
    /// At this address, or null for now. `fraction` is how many nanoseconds each second field
    /// counts, if there are any.
    Times {
        address: u64,
        fraction: Option<i64>,
    },
    /// Its name, value, size and flags follow the file.
    Extended,
    NoExtended,
}

impl Request {
    pub(in super::super) fn of(caller: &Caller) -> Option<Self> {
        let (int, word) = (|index| caller.int(index), |index| caller.word(index));
        let bits = |index| word(index) as u32;
        let at = |argument: usize| Named { base: int(argument - 1), argument };
        let plain = |argument| Named { base: AT_FDCWD, argument };
        let (followed, unfollowed) =
            (Subject::Named(plain(0), 0), Subject::Named(plain(0), AT_SYMLINK_NOFOLLOW));
        let open = Subject::Open(int(0));
        let at_or_open = |flags| if word(1) == 0 { open } else { Subject::Named(at(1), flags) };
        let owner = |first| Attribute::Owner(bits(first), bits(first + 1));
        let times = |index, fraction| Attribute::Times { address: word(index), fraction };

        #[allow(non_upper_case_globals, reason = "named as `libc` names them")]
        Some(match caller.0.number {
            SYS_openat => Self::Open { path: at(1), flags: int(2), mode: bits(3) },
            SYS_mkdirat => Self::Make(at(1), New::Folder { mode: bits(2) }),
            SYS_mknodat => Self::Make(at(1), New::Node { mode: bits(2) }),
            SYS_symlinkat => Self::Make(at(2), New::Link),
            SYS_linkat => {
                let follow = if int(4) & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
                Self::Link(Subject::Named(at(1), int(4) & !AT_SYMLINK_FOLLOW | follow), at(3))
            }
            SYS_unlinkat => Self::Remove { path: at(1), flags: int(2) },
            RENAMEAT => Self::Rename { from: at(1), to: at(3), flags: 0 },
            SYS_renameat2 => Self::Rename { from: at(1), to: at(3), flags: bits(4) },
            SYS_faccessat if int(2) & W_OK != 0 => Self::MayWrite(Subject::Named(at(1), 0)),
            SYS_faccessat2 if int(2) & W_OK != 0 => {
                Self::MayWrite(Subject::Named(at(1), int(3) & !AT_EACCESS))
            }
            SYS_truncate => Self::Set(followed, Attribute::Length(word(1) as i64)),
            SYS_fchmod => Self::Set(open, Attribute::Mode(bits(1))),
            SYS_fchmodat => Self::Set(Subject::Named(at(1), 0), Attribute::Mode(bits(2))),
            FCHMODAT2 => Self::Set(Subject::Named(at(1), int(3)), Attribute::Mode(bits(2))),
            SYS_fchown => Self::Set(open, owner(1)),
            SYS_fchownat => Self::Set(Subject::Named(at(1), int(4)), owner(2)),
            SYS_utimensat => Self::Set(at_or_open(int(3)), times(2, Some(1))),
            SYS_setxattr => Self::Set(followed, Attribute::Extended),
            SYS_lsetxattr => Self::Set(unfollowed, Attribute::Extended),
            SYS_fsetxattr => Self::Set(open, Attribute::Extended),
            SYS_removexattr => Self::Set(followed, Attribute::NoExtended),
            SYS_lremovexattr => Self::Set(unfollowed, Attribute::NoExtended),
            SYS_fremovexattr => Self::Set(open, Attribute::NoExtended),
            #[cfg(target_arch = "x86_64")]
            older => match older {
                SYS_open => Self::Open { path: plain(0), flags: int(1), mode: bits(2) },
                SYS_creat => Self::Open {
                    path: plain(0),
                    flags: O_WRONLY | O_CREAT | O_TRUNC,
                    mode: bits(1),
                },
                SYS_mkdir => Self::Make(plain(0), New::Folder { mode: bits(1) }),
                SYS_mknod => Self::Make(plain(0), New::Node { mode: bits(1) }),
                SYS_symlink => Self::Make(plain(1), New::Link),
                SYS_link => Self::Link(unfollowed, plain(1)),
                SYS_unlink => Self::Remove { path: plain(0), flags: 0 },
                SYS_rmdir => Self::Remove { path: plain(0), flags: AT_REMOVEDIR },
                SYS_rename => Self::Rename { from: plain(0), to: plain(1), flags: 0 },
                SYS_access if int(1) & W_OK != 0 => Self::MayWrite(followed),
                SYS_chmod => Self::Set(followed, Attribute::Mode(bits(1))),
                SYS_chown => Self::Set(followed, owner(1)),
                SYS_lchown => Self::Set(unfollowed, owner(1)),
                SYS_utime => Self::Set(followed, times(1, None)),
                SYS_utimes => Self::Set(followed, times(1, Some(1000))),
                SYS_futimesat => Self::Set(at_or_open(0), times(2, Some(1000))),
                _ => return None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        })
    }
}
