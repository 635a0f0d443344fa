//! A file's length, mode, owner, times and extended attributes.
//!
//! Landlock does not judge these, so none of the calls ever continues.

use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::{Errno, Result};

use super::super::broker::{Answer, DONE};
use super::super::caller::Caller;
use super::open::past_any_lease;
use super::request::{Attribute, Subject};
use super::resolve::Node;
use super::writable::Change;
use super::{Files, harmless};

/// The kernel's limit on an extended attribute's value.
const LONGEST_VALUE: u64 = 64 << 10;

impl Files {
    pub(super) fn set(&self, caller: &Caller, subject: Subject, what: Attribute) -> Result<Answer> {
        let node = self.subject(caller, subject)?;
        if !self.may_alter(&node)? {
            let is_touch = matches!(what, Attribute::Times { address: 0, .. });
            return if is_touch && node.path()? == std::path::Path::new("/dev/null") {
                Ok(DONE)
            } else {
                Err(Errno::ACCESS)
            };
        }
        let file = node.handle();
        match what {
            Attribute::Length(length) => return self.truncate(node, length),
            Attribute::Mode(_) if node.kind().is_symlink() => Err(Errno::OPNOTSUPP),
            Attribute::Mode(mode) if node.kind().is_dir() => {
                rustix::fs::chmod(file, Mode::from_raw_mode(mode & 0o7777))
            }
            Attribute::Mode(mode) => rustix::fs::chmod(file, harmless(mode)?),
            Attribute::Owner(user, group) => {
                let given = |id| (id != u32::MAX).then_some(id);
                rustix::fs::chown(
                    file,
                    given(user).map(Uid::from_raw),
                    given(group).map(Gid::from_raw),
                )
            }
            Attribute::Times { address, fraction } => rustix::fs::utimensat(
                CWD,
                file,
                &times(caller, address, fraction)?,
                AtFlags::empty(),
            ),
            Attribute::Extended if caller.word(3) > LONGEST_VALUE => Err(Errno::TOOBIG),
            Attribute::Extended => {
                let value = caller.bytes(caller.word(2), caller.word(3) as usize)?;
                let flags = XattrFlags::from_bits_retain(caller.word(4) as u32);
                rustix::fs::setxattr(file, caller.text(1)?, &value, flags)
            }
            Attribute::NoExtended => rustix::fs::removexattr(file, caller.text(1)?),
        }?;
        Ok(DONE)
    }

    /// `access` knows nothing of Landlock, and would promise what `open` then refuses.
    pub(super) fn may_write(&self, caller: &Caller, subject: Subject) -> Result<Answer> {
        let is_refused = |node: Node| {
            let path = node.path()?;
            let is_diverted = self.shared_memory.as_ref().is_some_and(|it| it.hosts == path);
            let is_plain = node.kind().is_file() || node.kind().is_dir();
            Ok(is_plain
                && !is_diverted
                && !self.streams.contains(&node.identity())
                && !self.processes.has_file(&path)
                && !self.may_alter(&node)?)
        };
        match self.subject(caller, subject).and_then(is_refused) {
            Ok(true) => Err(Errno::ACCESS),
            _ => Ok(Answer::Continue),
        }
    }

    fn may_alter(&self, node: &Node) -> Result<bool> {
        let path = node.path()?;
        let change = if node.kind().is_dir() { Change::Folder } else { Change::Content };
        let has_no_name = match node.kind() {
            FileType::Fifo | FileType::Socket => path.is_relative(),
            FileType::RegularFile => {
                node.stat.st_nlink == 0
                    && path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
            }
            _ => false,
        };
        Ok(has_no_name || self.terminals.is_own(node) || self.writable.permits(change, &path))
    }

    fn truncate(&self, node: Node, length: i64) -> Result<Answer> {
        let length = u64::try_from(length).or(Err(Errno::INVAL))?;
        match node.kind() {
            FileType::Directory => Err(Errno::ISDIR),
            FileType::RegularFile if self.longest.is_some_and(|most| length > most) => {
                Err(Errno::FBIG)
            }
            FileType::RegularFile => {
                let cut = move |file| rustix::fs::ftruncate(file, length).map(|()| DONE);
                past_any_lease(node, OFlags::WRONLY | OFlags::CLOEXEC, cut)
            }
            _ => Err(Errno::INVAL),
        }
    }
}

fn times(caller: &Caller, address: u64, fraction: Option<i64>) -> Result<Timestamps> {
    let time = |seconds: u64, part: u64| Timespec {
        tv_sec: seconds as i64,
        tv_nsec: (part as i64).saturating_mul(fraction.unwrap_or(1)),
    };
    let [last_access, last_modification] = match fraction {
        _ if address == 0 => [Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW }; 2],
        None => caller.words(address)?.map(|seconds| time(seconds, 0)),
        Some(_) => {
            let [accessed, accessed_part, modified, modified_part] = caller.words(address)?;
            [time(accessed, accessed_part), time(modified, modified_part)]
        }
    };
    Ok(Timestamps { last_access, last_modification })
}
