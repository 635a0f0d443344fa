//! Signals as bytes in a pipe, and acting on a signal as if it had never been caught.

use std::ffi::{c_int, c_void};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, sigaction};

/// The pipe of the newest [`Signals`].
static PIPE: AtomicI32 = AtomicI32::new(-1);

/// One delivery of a signal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caught {
    pub signal: Signal,
    /// The process that sent it. The kernel, and a process of an outer PID namespace, are 0.
    pub sender: i32,
    /// A terminal sent it: for a key, a new size or a hang-up.
    pub from_terminal: bool,
}

/// Catches signals until it is dropped. It is readable when one has come.
pub(crate) struct Signals {
    reader: PipeReader,
    _writer: PipeWriter,
    replaced: Vec<(Signal, SigAction)>,
}

impl Signals {
    pub(crate) fn catch(signals: &[Signal]) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        PIPE.store(writer.as_raw_fd(), Ordering::SeqCst);
        let handler = SigHandler::SigAction(write_to_pipe);
        let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
        let mut replaced = Vec::with_capacity(signals.len());
        for &signal in signals {
            // SAFETY: the handler makes one `write` call and keeps `errno`.
            replaced.push((signal, unsafe { sigaction(signal, &action) }?));
        }
        signals.iter().copied().collect::<SigSet>().thread_unblock()?;
        Ok(Self { reader, _writer: writer, replaced })
    }

    /// The next signal that has come, without waiting.
    pub(crate) fn next(&self) -> Option<Caught> {
        let mut record = [[0; 4]; 3];
        rustix::io::read(&self.reader, record.as_flattened_mut()).ok()?;
        let [signal, sender, from_kernel] = record.map(i32::from_ne_bytes);
        let signal = Signal::try_from(signal).ok()?;
        // An alarm that was set before `exec` comes from the kernel too.
        let from_terminal = from_kernel != 0 && signal != Signal::SIGALRM;
        Some(Caught { signal, sender, from_terminal })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, action) in &self.replaced {
            // SAFETY: puts back what was installed before.
            let _ = unsafe { sigaction(*signal, action) };
        }
        PIPE.store(-1, Ordering::SeqCst);
    }
}

extern "C" fn write_to_pipe(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: the kernel passes a valid record, which has a sender, or zero, for the signals that
    // are caught here. `write` is allowed in a handler, and 12 bytes reach a pipe in one piece.
    unsafe {
        #[cfg(target_os = "linux")]
        let from_kernel = (*info).si_code == libc::SI_KERNEL;
        #[cfg(not(target_os = "linux"))]
        let from_kernel = (*info).si_pid() == 0;
        let record = [signal, (*info).si_pid(), from_kernel.into()];
        libc::write(PIPE.load(Ordering::SeqCst), record.as_ptr().cast(), size_of_val(&record));
    }
    Errno::set_raw(errno);
}

/// Takes a signal's default action. If that is to stop, it returns once the process is continued.
pub(crate) fn raise_uncaught(signal: c_int) {
    // SAFETY: zero is a valid `sigaction`, with the default handler, and a valid set. What was
    // installed before is put back.
    unsafe {
        let default: libc::sigaction = std::mem::zeroed();
        let mut replaced = default;
        let mut only = default.sa_mask;
        libc::sigaddset(&raw mut only, signal);
        let changed = libc::sigaction(signal, &raw const default, &raw mut replaced) == 0;
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const only, std::ptr::null_mut());
        libc::raise(signal);
        if changed {
            libc::sigaction(signal, &raw const replaced, std::ptr::null_mut());
        }
    }
}

/// Runs `action` with one signal held back in this thread.
pub(crate) fn with_blocked<T>(signal: Signal, action: impl FnOnce() -> T) -> T {
    let mask = SigSet::from(signal).thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let result = action();
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    result
}

/// In a child about to `exec`: undoes Rust's ignoring of `SIGPIPE` and a host program's of
/// `SIGCHLD`, which would lose exit statuses, and unblocks everything.
///
/// Other ignored signals stay ignored, as `nohup` needs. Nobody can address the child yet but
/// through its new process group, so no inherited handler gets to run.
pub(super) fn reset_for_exec() {
    for signal in [libc::SIGPIPE, libc::SIGCHLD] {
        // SAFETY: the default action has no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    let _ = SigSet::empty().thread_set_mask();
}
