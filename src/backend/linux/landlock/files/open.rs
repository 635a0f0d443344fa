//! Opening a file in order to write or create it.

use std::os::fd::OwnedFd;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::super::broker::{Answer, OnSignal, PAUSE};
use super::super::caller::Caller;
use super::request::Named;
use super::resolve::{Found, Node};
use super::writable::Change;
use super::{Files, creation_mode, terminals};

/// The broker never takes a terminal for its own.
const ALWAYS: OFlags = OFlags::NOCTTY.union(OFlags::CLOEXEC);

impl Files {
    pub(super) fn open(
        &mut self,
        caller: &Caller,
        path: Named,
        flags: i32,
        mode: u32,
    ) -> Result<Answer> {
        let flags = OFlags::from_bits_retain(flags as u32);
        let writes = flags.intersects(OFlags::RWMODE);
        // The fourth access mode gives a descriptor for `ioctl` that Landlock does not judge.
        if flags.contains(OFlags::RWMODE) {
            return Err(Errno::ACCESS);
        }
        // Before its third version, Landlock takes a truncating read for a read.
        let declined = match flags.contains(OFlags::TRUNC) && !writes {
            true => Err(Errno::ACCESS),
            false => Ok(Answer::Continue),
        };
        // `--trace` has every call held.
        if !writes && !flags.intersects(OFlags::CREATE | OFlags::TRUNC)
            || flags.contains(OFlags::PATH)
        {
            return Ok(Answer::Continue);
        }
        let Some(text) = caller.text(path.argument).ok().filter(|text| text != "/dev/null") else {
            return declined;
        };

        // glibc's `tmpfile` ignores `TMPDIR`. The file has no name to give its place away.
        let is_nameless = flags.contains(OFlags::TMPFILE);
        let text = match &self.shared_memory {
            Some(shared) if is_nameless && shared.hosts == text => shared.own.clone().into(),
            _ if is_nameless && text == "/tmp" => self.temp.clone().into(),
            _ => text,
        };

        let must_be_new = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let follow = !must_be_new && !flags.contains(OFlags::NOFOLLOW);
        loop {
            let Ok(found) = self.resolving(caller, |it| it.find(path.base, &text, follow)) else {
                return declined;
            };
            let entry = match found {
                Found::Node(_) if must_be_new => return Err(Errno::EXIST),
                Found::Node(node) => {
                    return self.reopen(caller, node, flags, mode)?.map_or(declined, Ok);
                }
                Found::Absent(_) if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT),
                Found::Absent(entry) if self.permits(Change::MakeFile, &entry) => entry,
                Found::Absent(_) => return declined,
            };
            let (new, mode) = (flags | ALWAYS | OFlags::EXCL, creation_mode(caller, mode)?);
            match rustix::fs::openat(&entry.folder, &entry.name, new, mode) {
                // The host has made it meanwhile.
                Err(Errno::EXIST) => {}
                file => {
                    self.changed(&[&entry]);
                    return Ok(opened(file?, flags, mode.as_raw_mode()));
                }
            }
        }
    }

    fn reopen(
        &mut self,
        caller: &Caller,
        node: Node,
        flags: OFlags,
        mode: u32,
    ) -> Result<Option<Answer>> {
        let again = flags.difference(OFlags::CREATE | OFlags::NOFOLLOW) | ALWAYS;
        let is_writable = |change| {
            node.path().is_ok_and(|path| {
                self.writable.permits(change, &path) || self.processes.has_file(&path)
            })
        };
        let file = match node.kind() {
            FileType::RegularFile if is_writable(Change::Content) => {
                let mode = node.stat.st_mode;
                let answer = move |file| Ok(opened(file, flags, mode));
                return past_any_lease(node, again, answer).map(Some);
            }
            FileType::Directory
                if flags.contains(OFlags::TMPFILE) && is_writable(Change::Folder) =>
            {
                rustix::fs::open(node.handle(), again, creation_mode(caller, mode)?)?
            }
            FileType::Fifo if is_writable(Change::Content) => return Ok(Some(fifo(node, flags))),
            FileType::CharacterDevice if terminals::is_maker(&node) => {
                self.terminals.make(again)?
            }
            FileType::CharacterDevice if self.terminals.is_own(&node) => {
                rustix::fs::open(node.handle(), again, Mode::empty())?
            }
            _ => return Ok(None),
        };
        Ok(Some(opened(file, flags, node.stat.st_mode)))
    }
}

/// Opens a regular file. The wait for another process's lease on it does not hold up the broker.
pub(super) fn past_any_lease(
    node: Node,
    flags: OFlags,
    then: impl Fn(OwnedFd) -> Result<Answer> + Send + 'static,
) -> Result<Answer> {
    Answer::now_or_later(move || {
        match rustix::fs::open(node.handle(), flags | OFlags::NONBLOCK, Mode::empty()) {
            Err(Errno::WOULDBLOCK) if !flags.contains(OFlags::NONBLOCK) => Ok(None),
            file => {
                let file = file?;
                rustix::fs::fcntl_setfl(&file, flags)?;
                then(file).map(Some)
            }
        }
    })
}

/// A program cannot be run while the broker has it open for writing.
fn opened(file: OwnedFd, flags: OFlags, mode: u32) -> Answer {
    let sole = mode & 0o111 != 0;
    Answer::Descriptor { file, close_on_exec: flags.contains(OFlags::CLOEXEC), sole }
}

/// Waits for a reader without holding up the broker.
fn fifo(node: Node, flags: OFlags) -> Answer {
    if !flags.intersects(OFlags::RWMODE | OFlags::TRUNC) {
        return Answer::Continue;
    }
    let at_once = flags.intersection(OFlags::RWMODE) | OFlags::NONBLOCK | ALWAYS;
    let attempt = move || match rustix::fs::open(node.handle(), at_once, Mode::empty()) {
        Err(Errno::NXIO) if !flags.contains(OFlags::NONBLOCK) => {
            std::thread::sleep(PAUSE);
            Ok(None)
        }
        file => {
            let file = file?;
            rustix::fs::fcntl_setfl(&file, flags)?;
            let close_on_exec = flags.contains(OFlags::CLOEXEC);
            Ok(Some(Answer::Descriptor { file, close_on_exec, sole: true }))
        }
    };
    Answer::Later(Box::new(attempt), OnSignal::Interrupt)
}
