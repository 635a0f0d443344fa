//! Starting a program. The child only makes system calls, so the caller may have many threads.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
#[cfg(target_os = "linux")]
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::event::Timespec;
use rustix::process::{Pid, Resource, Rlimit, WaitId, WaitIdOptions};
use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
use super::namespace::Identity;

/// How often a child that has not reached `exec` is looked at.
const LOOK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
/// A child that is stopped more often than this before `exec` is killed.
const MOST_STOPS: u32 = 3;

/// Everything about a program to start.
pub(crate) struct Program<'a> {
    /// Tried in turn, as `execvp` tries the entries of `PATH`.
    pub candidates: &'a [CString],
    pub arguments: &'a [CString],
    pub environment: &'a [CString],
    /// They become descriptors 0, 1, 2 and so on. All others are closed.
    pub descriptors: &'a [BorrowedFd<'a>],
    pub directory: Option<&'a CStr>,
    pub group: Group<'a>,
    pub limits: &'a [(Resource, Rlimit)],
    pub umask: Option<rustix::fs::RawMode>,
    /// A hostile process could stop the child before `exec`, and the caller must not wait on that.
    pub may_be_stopped: bool,
    /// Starts it as the first process of new user and PID namespaces.
    #[cfg(target_os = "linux")]
    pub identity: Option<&'a Identity>,
}

/// Where the new process stands for job control.
#[derive(Clone, Copy)]
pub(crate) enum Group<'a> {
    /// It leads a new session, with this controlling terminal or none.
    Session(Option<BorrowedFd<'a>>),
    /// It leads a new process group, in the foreground of this terminal or else in the background.
    Job(Option<BorrowedFd<'a>>),
}

/// The step at which a start failed, and its `errno`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub stage: Stage,
    pub errno: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Prepare,
    Directory,
    Execute,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { stage: Stage::Prepare, errno: error.raw_os_error().unwrap_or(libc::EINVAL) }
    }
}

impl From<rustix::io::Errno> for Failure {
    fn from(errno: rustix::io::Errno) -> Self {
        io::Error::from(errno).into()
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::from_raw_os_error(failure.errno)
    }
}

pub(crate) fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

/// Starts the program, and returns once it runs or has failed to.
pub(crate) fn spawn(program: &Program<'_>) -> Result<Pid, Failure> {
    let child = Child {
        program,
        // The spare slot in front is for the shell that runs a script with no `#!` line.
        arguments: pointers(Some(c"sh"), program.arguments),
        environment: pointers(None, program.environment),
        moved: program.descriptors.iter().map(|fd| Cell::new(fd.as_raw_fd())).collect(),
        failure: Cell::new(None),
    };
    // The caller's handlers must not run in the child.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).map_err(io::Error::from)?;
    let started = child.start();
    mask.thread_set_mask().map_err(io::Error::from)?;
    let pid = started?;
    match child.failure.get() {
        None => Ok(pid),
        Some(failure) => {
            let _ = super::process::wait_for(pid);
            Err(failure)
        }
    }
}

fn move_on_if_stopped(child: Pid, stops: &mut u32) {
    use rustix::process::{Signal, kill_process, waitid};
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    if waitid(WaitId::Pid(child), options).is_ok_and(|it| it.is_some_and(|it| it.stopped())) {
        *stops += 1;
        let _ = kill_process(child, if *stops > MOST_STOPS { Signal::KILL } else { Signal::CONT });
    }
}

fn pointers(first: Option<&CStr>, strings: &[CString]) -> Vec<Cell<*const c_char>> {
    let strings = first.into_iter().chain(strings.iter().map(CString::as_c_str));
    strings.map(CStr::as_ptr).chain([std::ptr::null()]).map(Cell::new).collect()
}

/// What the child works with, allocated beforehand.
struct Child<'a> {
    program: &'a Program<'a>,
    arguments: Vec<Cell<*const c_char>>,
    environment: Vec<Cell<*const c_char>>,
    moved: Vec<Cell<c_int>>,
    failure: Cell<Option<Failure>>,
}

impl Child<'_> {
    /// Like `vfork`: no page tables are copied, and this thread sleeps until the child has gone.
    #[cfg(target_os = "linux")]
    fn start(&self) -> io::Result<Pid> {
        extern "C" fn enter(child: *mut libc::c_void) -> c_int {
            // SAFETY: `start` passes itself, and waits for as long as this function runs.
            let child = unsafe { &*child.cast::<Child<'_>>() };
            child.failure.set(Some(child.run()));
            127
        }

        let namespaces = self.program.identity.map_or(0, |_| super::namespace::OUTER_NAMESPACES);
        // Nothing wakes a thread from `vfork`. The kernel clears this word at the same moment.
        let shares_memory = AtomicU32::new(self.program.may_be_stopped.into());
        let wait = if self.program.may_be_stopped {
            libc::CLONE_CHILD_CLEARTID
        } else {
            libc::CLONE_VFORK
        };
        let flags = libc::CLONE_VM | wait | libc::SIGCHLD | namespaces;
        let mut stack = Box::<[u128]>::new_uninit_slice(4096);
        let top = stack.as_mut_ptr_range().end.cast();
        // SAFETY: the stack is aligned, unused and outlives the child's use of it. The child takes
        // no lock, allocates nothing, and writes only to cells that this waiting thread owns. The
        // wait below leaves those cells and `errno` alone, since rustix calls the kernel directly.
        let pid = unsafe {
            let (this, none) =
                ((&raw const *self).cast_mut().cast(), std::ptr::null_mut::<c_int>());
            libc::clone(enter, top, flags, this, none, none, shares_memory.as_ptr())
        };
        let (pid, mut stops) = (super::process::started(pid)?, 0);
        let is_starting = || shares_memory.load(Ordering::Acquire) != 0;
        while is_starting() {
            let flags = rustix::thread::futex::Flags::empty();
            let _ = rustix::thread::futex::wait(&shares_memory, flags, 1, Some(&LOOK_EVERY));
            if is_starting() {
                move_on_if_stopped(pid, &mut stops);
            }
        }
        Ok(pid)
    }

    /// The child reports a failure through a pipe that a successful `exec` closes.
    #[cfg(not(target_os = "linux"))]
    fn start(&self) -> io::Result<Pid> {
        use rustix::event::{PollFd, PollFlags, poll};
        let (reader, writer) = io::pipe()?;
        let above = self.moved.len() as c_int;
        let report = rustix::io::fcntl_dupfd_cloexec(&writer, above)?;
        drop(writer);
        // SAFETY: the child takes no lock and allocates nothing before it calls `exec` or `_exit`.
        let pid = unsafe { libc::fork() };
        let mut message = [0; 16];
        if pid == 0 {
            if let Ok(bytes) = postcard::to_slice(&self.run(), &mut message) {
                let _ = rustix::io::write(&report, bytes);
            }
            super::process::exit_now(127);
        }
        let pid = super::process::started(pid)?;
        drop(report);
        let (mut polled, mut stops) = ([PollFd::new(&reader, PollFlags::IN)], 0);
        while self.program.may_be_stopped && poll(&mut polled, Some(&LOOK_EVERY)) == Ok(0) {
            move_on_if_stopped(pid, &mut stops);
        }
        let length = rustix::io::retry_on_intr(|| rustix::io::read(&reader, &mut message))?;
        self.failure.set(postcard::from_bytes(&message[..length]).ok());
        Ok(pid)
    }

    /// Returns only if the program could not be started.
    fn run(&self) -> Failure {
        if let Err(error) = self.prepare() {
            return error.into();
        }
        if let Some(Err(errno)) = self.program.directory.map(rustix::process::chdir) {
            return Failure { stage: Stage::Directory, errno: errno.raw_os_error() };
        }
        super::signals::reset_for_exec();
        Failure { stage: Stage::Execute, errno: self.execute() }
    }

    fn prepare(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(identity) = self.program.identity {
            identity.assume()?;
            super::namespace::keep_capabilities_across_exec()?;
        }
        match self.program.group {
            Group::Session(terminal) => {
                rustix::process::setsid()?;
                terminal.map(rustix::process::ioctl_tiocsctty).transpose()?;
            }
            Group::Job(foreground) => {
                rustix::process::setpgid(None, None)?;
                if let Some(terminal) = foreground {
                    rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())?;
                }
            }
        }
        self.arrange_descriptors()?;
        if let Some(mask) = self.program.umask {
            rustix::process::umask(rustix::fs::Mode::from_raw_mode(mask));
        }
        for (resource, limit) in self.program.limits {
            rustix::process::setrlimit(*resource, *limit)?;
        }
        Ok(())
    }

    fn arrange_descriptors(&self) -> io::Result<()> {
        let count = self.moved.len() as c_int;
        // Sources step out of the way first, so that placing one never overwrites another.
        for source in self.moved.iter().filter(|source| source.get() < count) {
            // SAFETY: duplicates a borrowed descriptor within the child's own table.
            source.set(super::check(unsafe { libc::fcntl(source.get(), libc::F_DUPFD, count) })?);
        }
        for (target, source) in (0..).zip(&self.moved) {
            // SAFETY: what this closes is the child's copy, which nothing uses again.
            super::check(unsafe { libc::dup2(source.get(), target) })?;
        }
        super::process::close_on_exec_from(count)
    }

    /// Gives the `errno` that `execvp` would.
    fn execute(&self) -> c_int {
        let execute = |path: &CStr, arguments: &[Cell<*const c_char>]| {
            let environment = self.environment.as_ptr().cast();
            // SAFETY: both lists end with a null pointer, and their strings outlive the call.
            unsafe { libc::execve(path.as_ptr(), arguments.as_ptr().cast(), environment) };
            nix::errno::Errno::last_raw()
        };
        let mut answer = libc::ENOENT;
        for candidate in self.program.candidates {
            match execute(candidate, &self.arguments[1..]) {
                libc::ENOENT | libc::ENOTDIR => {}
                // A folder on `PATH` that cannot be searched hides no program.
                // Seatbelt refuses with EPERM.
                libc::EACCES | libc::EPERM if rustix::fs::stat(candidate.as_c_str()).is_err() => {}
                libc::EACCES | libc::EPERM => answer = libc::EACCES,
                libc::ENOEXEC => {
                    self.arguments[1].set(candidate.as_ptr());
                    return execute(c"/bin/sh", &self.arguments);
                }
                other => return other,
            }
        }
        answer
    }
}
