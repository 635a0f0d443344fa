//! Changes to files. Landlock lets commands make none, so the broker makes the permitted ones.
//!
//! That is how a deny can lie inside an allow. A call that the broker declines may continue, since
//! Landlock then refuses it with the error that fits, whatever its path has become meanwhile.

mod attributes;
mod copy_out;
mod open;
mod request;
pub(super) mod resolve;
pub(super) mod shared_memory;
pub(super) mod terminals;
pub(super) mod writable;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, RenameFlags};
use rustix::io::{Errno, Result};

pub(super) use self::request::{CHANGES, OLDER_CHANGES, Request};
use self::request::{Named, New, Subject};
use self::resolve::{Entry, Found, Node, Resolver};
use self::shared_memory::SharedMemory;
use self::terminals::Terminals;
use self::writable::{Change, Writable};
use super::broker::{Answer, DONE};
use super::caller::Caller;
use super::processes::Processes;
use crate::backend::linux::superuser;

pub(super) struct Files {
    pub writable: Writable,
    pub shared_memory: Option<SharedMemory>,
    /// It leads to the private temp folder.
    pub temp: PathBuf,
    pub terminals: Terminals,
    pub processes: Processes,
    /// The files that Landlock lets commands open again as `/dev/stdout` and the like.
    pub streams: Vec<(u64, u64)>,
    /// `limits.file_size`, which the kernel applies to commands and not to the broker.
    pub longest: Option<u64>,
}

impl Files {
    pub(super) fn answer(&mut self, caller: &Caller, request: Request) -> Result<Answer> {
        match request {
            Request::Open { path, flags, mode } => self.open(caller, path, flags, mode),
            Request::Make(path, new) => self.make(caller, path, new),
            Request::Link(from, to) => self.link(caller, from, to),
            Request::Remove { path, flags } => self.remove(caller, path, flags),
            Request::Rename { from, to, flags } => self.rename(caller, from, to, flags),
            Request::Set(subject, attribute) => self.set(caller, subject, attribute),
            Request::MayWrite(subject) => self.may_write(caller, subject),
        }
    }

    fn make(&self, caller: &Caller, path: Named, new: New) -> Result<Answer> {
        let entry = self.named_entry(caller, path)?;
        let change = match new {
            New::Folder { .. } => Change::MakeFolder,
            New::Node { .. } => Change::MakeFile,
            New::Link => Change::MakeLink,
        };
        if !self.permits(change, &entry) {
            return Ok(Answer::Continue);
        }
        let (folder, name) = (&entry.folder, &entry.name);
        match new {
            New::Folder { mode } => {
                rustix::fs::mkdirat(folder, name, creation_mode(caller, mode & 0o1777)?)
            }
            New::Link => {
                let target = PathBuf::from(caller.text(0)?);
                match self.shared_memory.as_ref().filter(|it| it.is_signposted(&target)) {
                    None => rustix::fs::symlinkat(target, folder, name),
                    Some(_) if !self.permits(Change::MakeFile, &entry) => Err(Errno::ACCESS),
                    Some(_) => return copy_out::start(&target, entry),
                }
            }
            New::Node { mode } => {
                let kind = match mode & libc::S_IFMT {
                    0 | libc::S_IFREG => FileType::RegularFile,
                    libc::S_IFIFO | libc::S_IFSOCK => FileType::from_raw_mode(mode),
                    _ => return Err(Errno::PERM),
                };
                rustix::fs::mknodat(folder, name, kind, creation_mode(caller, mode)?, 0)
            }
        }?;
        Ok(self.changed(&[&entry]))
    }

    fn link(&self, caller: &Caller, from: Subject, to: Named) -> Result<Answer> {
        let (node, entry) = (self.subject(caller, from)?, self.named_entry(caller, to)?);
        let change = if node.kind().is_symlink() { Change::MakeLink } else { Change::MakeFile };
        if !self.permits(change, &entry) {
            return Ok(Answer::Continue);
        }
        // The new name would make it writable. This error makes tools copy it instead.
        if !self.writable.permits(Change::Content, &node.path()?) {
            return Err(Errno::XDEV);
        }
        let follow = AtFlags::SYMLINK_FOLLOW;
        rustix::fs::linkat(CWD, node.handle(), &entry.folder, &entry.name, follow)?;
        Ok(self.changed(&[&entry]))
    }

    fn remove(&self, caller: &Caller, path: Named, flags: i32) -> Result<Answer> {
        let entry = self.named_entry(caller, path)?;
        let flags = AtFlags::from_bits_retain(flags as u32);
        let is_folder = flags.contains(AtFlags::REMOVEDIR);
        if !self.permits(Change::Remove { is_folder }, &entry) {
            return Ok(Answer::Continue);
        }
        rustix::fs::unlinkat(&entry.folder, &entry.name, flags)?;
        Ok(self.changed(&[&entry]))
    }

    fn rename(&self, caller: &Caller, from: Named, to: Named, flags: u32) -> Result<Answer> {
        let (from, to) = (self.named_entry(caller, from)?, self.named_entry(caller, to)?);
        let flags = RenameFlags::from_bits_retain(flags);
        let may_move = |from: &Entry, to: &Entry| {
            let kind = Node::at(&from.folder, &from.name)?.kind();
            let is_folder = kind.is_dir();
            let arrival = match kind {
                FileType::Directory => Change::MoveFolderFrom(from.path.clone().into()),
                FileType::Symlink => Change::MakeLink,
                _ => Change::MakeFile,
            };
            Ok::<_, Errno>(
                self.permits(Change::MoveAway { is_folder }, from)
                    && self.permits(Change::Remove { is_folder }, to)
                    && self.permits(arrival, to),
            )
        };
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL);
        }
        // As between mounts. A folder could otherwise carry a link in.
        if let Some(shared) = &self.shared_memory
            && shared.holds(&from.path) != shared.holds(&to.path)
        {
            // Told to copy, `mv` would first remove its destination, and only files can be copied.
            let can_be_copied = !shared.is_signposted(&from.path)
                || Node::at(&from.folder, &from.name)?.kind().is_file();
            return Err(if can_be_copied { Errno::XDEV } else { Errno::PERM });
        }
        if !may_move(&from, &to)? || flags.contains(RenameFlags::EXCHANGE) && !may_move(&to, &from)?
        {
            if flags.is_empty()
                && self.permits(Change::Remove { is_folder: false }, &from)
                && changes_nothing(&from, &to)
            {
                rustix::fs::unlinkat(&from.folder, &from.name, AtFlags::empty())?;
                return Ok(DONE);
            }
            return Ok(Answer::Continue);
        }
        rustix::fs::renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags)?;
        Ok(self.changed(&[&from, &to]))
    }

    pub(super) fn permits(&self, change: Change, entry: &Entry) -> bool {
        // A host program could follow a link there by way of its signpost.
        let in_shared_memory = self.shared_memory.as_ref().is_some_and(|it| it.holds(&entry.path));
        let is_a_name = Path::new(&entry.name).file_name().is_some();
        is_a_name
            && !(in_shared_memory && change == Change::MakeLink)
            && self.writable.permits(change, &entry.path)
    }

    pub(super) fn changed(&self, entries: &[&Entry]) -> Answer {
        if let Some(shared_memory) = &self.shared_memory {
            entries.iter().for_each(|entry| shared_memory.signpost(&entry.path));
        }
        DONE
    }

    fn resolving<T>(&self, caller: &Caller, job: impl FnOnce(&mut Resolver) -> T) -> T {
        let divert = |entry| match &self.shared_memory {
            Some(shared_memory) => shared_memory.divert(entry),
            None => Ok(entry),
        };
        job(&mut Resolver::new(caller, &divert))
    }

    pub(super) fn entry(&self, caller: &Caller, base: i32, path: &OsStr) -> Result<Entry> {
        self.resolving(caller, |resolver| resolver.entry(base, path))
    }

    fn named_entry(&self, caller: &Caller, path: Named) -> Result<Entry> {
        self.entry(caller, path.base, &caller.text(path.argument)?)
    }

    pub(super) fn node(
        &self,
        caller: &Caller,
        base: i32,
        path: &OsStr,
        follow: bool,
    ) -> Result<Node> {
        match self.resolving(caller, |resolver| resolver.find(base, path, follow))? {
            Found::Node(node) => Ok(node),
            Found::Absent(_) => Err(Errno::NOENT),
        }
    }

    fn subject(&self, caller: &Caller, subject: Subject) -> Result<Node> {
        let (named, flags) = match subject {
            Subject::Open(..0) => return Err(Errno::BADF),
            Subject::Open(descriptor) => return Node::new(caller.descriptor(descriptor)?),
            Subject::Named(named, flags) => (named, flags),
        };
        if flags & !(libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW) != 0 {
            return Err(Errno::INVAL);
        }
        let path = caller.text(named.argument)?;
        if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 {
            return Node::new(caller.descriptor(named.base)?);
        }
        self.node(caller, named.base, &path, flags & libc::AT_SYMLINK_NOFOLLOW == 0)
    }
}

/// Takes on the caller's umask, which the kernel then applies unless the folder has a default ACL.
pub(super) fn creation_mode(caller: &Caller, mode: u32) -> Result<Mode> {
    rustix::process::umask(Mode::from_raw_mode(caller.status()?.number("Umask", 8)? as u32));
    harmless(mode)
}

/// A set-ID file of root's would give root's user or group to whoever ran it.
fn harmless(mode: u32) -> Result<Mode> {
    match mode & (libc::S_ISUID | libc::S_ISGID) != 0 && superuser::is_caller() {
        true => Err(Errno::PERM),
        false => Ok(Mode::from_raw_mode(mode & 0o7777)),
    }
}

/// Whether git is putting a protected config back as it was, which `git submodule update` does.
fn changes_nothing(from: &Entry, to: &Entry) -> bool {
    let content = |entry: &Entry| crate::host::hostile::read(&entry.path).ok();
    to.name == "config"
        && from.path == to.path.with_extension("lock")
        && content(from).is_some_and(|new| Some(new) == content(to))
}
