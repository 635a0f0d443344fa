//! The user's own terminal, which no command ever holds.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use nix::sys::signal::Signal;
use rustix::fs::OFlags;
use rustix::termios::{self, OptionalActions, QueueSelector, SpecialCodeIndex, Termios};

use crate::sync::lock;
use crate::sys::signals::with_blocked;

/// Long enough for a terminal to have answered whatever the command last asked it.
const SETTLING: Duration = Duration::from_millis(250);

/// The terminal's modes from before it was made raw. Holding the lock is holding the terminal.
static COOKED: Mutex<Option<Termios>> = Mutex::new(None);

/// The terminal that some of the standard streams are. Dropping it restores its modes.
pub(crate) struct Console {
    input: BorrowedFd<'static>,
    output: BorrowedFd<'static>,
    /// Which of stdin, stdout and stderr it is.
    pub streams: [bool; 3],
    /// It has none if it is open only for writing, and is not the controlling terminal.
    pub has_keys: bool,
}

pub(crate) fn standard_streams() -> [BorrowedFd<'static>; 3] {
    [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()]
}

/// The controlling terminal, opened for reading and writing, if `stream` is that terminal.
fn reopened(stream: BorrowedFd<'_>) -> Option<BorrowedFd<'static>> {
    static CONTROLLING: OnceLock<Option<File>> = OnceLock::new();
    is_in_foreground(stream)?;
    CONTROLLING.get_or_init(open_controlling).as_ref().map(AsFd::as_fd)
}

fn open_controlling() -> Option<File> {
    File::options().read(true).write(true).open("/dev/tty").ok()
}

impl Console {
    pub(crate) fn exists() -> bool {
        standard_streams().iter().any(IsTerminal::is_terminal)
    }

    pub(crate) fn find() -> Option<Self> {
        let all = standard_streams();
        let streams = all.map(|stream| stream.is_terminal());
        let first = all[streams.iter().position(|&is_terminal| is_terminal)?];
        // `>/dev/tty` cannot be read, and `</dev/tty` cannot be written.
        let first_of = |order: [usize; 3], unfit: OFlags| {
            let fits = |stream: &BorrowedFd<'_>| {
                rustix::fs::fcntl_getfl(stream).is_ok_and(|flags| flags & OFlags::RWMODE != unfit)
            };
            let mut terminals = order.into_iter().filter(|&i| streams[i]).map(|i| all[i]);
            terminals.find(fits).or_else(|| reopened(first))
        };
        let input = first_of([0, 1, 2], OFlags::WRONLY);
        let output = first_of([1, 2, 0], OFlags::RDONLY).unwrap_or(first);
        Some(Self { input: input.unwrap_or(first), output, streams, has_keys: input.is_some() })
    }

    pub(crate) fn input(&self) -> BorrowedFd<'static> {
        self.input
    }

    /// A terminal that does not control this process has no background to be in.
    pub(crate) fn is_ours(&self) -> bool {
        is_in_foreground(self.input).unwrap_or(true)
    }

    pub(crate) fn is_raw(&self) -> bool {
        lock(&COOKED).is_some()
    }

    pub(crate) fn copy_modes_to(&self, other: impl AsFd) -> io::Result<()> {
        Ok(termios::tcsetattr(other, OptionalActions::Now, &termios::tcgetattr(self.input)?)?)
    }

    pub(crate) fn copy_size_to(&self, other: impl AsFd) {
        let _ =
            termios::tcgetwinsize(self.output).and_then(|size| termios::tcsetwinsize(other, size));
    }

    pub(crate) fn make_raw(&self) {
        let mut cooked = lock(&COOKED);
        *cooked = cooked.take().or_else(|| termios::tcgetattr(self.input).ok());
        if let Some(mut raw) = cooked.clone() {
            raw.make_raw();
            set_modes(self.input, OptionalActions::Drain, &raw);
        }
    }

    /// Also drops unread input, which may be the terminal's answer to the command and must not
    /// reach the user's shell.
    pub(crate) fn restore(&self) {
        if let Some(modes) = lock(&COOKED).take() {
            set_modes(self.input, OptionalActions::Flush, &modes);
        }
    }

    /// Reads what has been typed, if a question has not taken it. `None` is a hang-up.
    pub(crate) fn read(&self, buffer: &mut [u8]) -> Option<Typed> {
        let cooked = lock(&COOKED);
        let length = match rustix::io::ioctl_fionread(self.input).ok()? {
            0 => 0,
            _ => rustix::io::read(self.input, &mut *buffer).ok()?,
        };
        let suspend = cooked.as_ref().map(|modes| modes.special_codes[SpecialCodeIndex::VSUSP]);
        Some(Typed { length, suspends: suspend.is_some_and(|key| buffer[..length].contains(&key)) })
    }

    /// Shows the command's output. A terminal that has hung up drops it.
    pub(crate) fn write(&self, output: &[u8]) {
        let cooked = lock(&COOKED);
        if cooked.is_some() {
            return write_all(self.output, output);
        }
        // The command's terminal has added a carriage return to each line, and this one will too.
        let doubled = |i: usize| output[i] == b'\r' && output.get(i + 1) == Some(&b'\n');
        let plain: Vec<u8> =
            (0..output.len()).filter(|&i| !doubled(i)).map(|i| output[i]).collect();
        write_all(self.output, &plain);
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.restore();
    }
}

pub(crate) struct Typed {
    pub length: usize,
    /// The suspend key was among it.
    pub suspends: bool,
}

/// A group of an outer PID namespace reads as 0, which rustix's `Pid` must never hold.
fn is_in_foreground(terminal: impl AsFd) -> Option<bool> {
    Some(nix::unistd::tcgetpgrp(terminal).ok()? == nix::unistd::getpgrp())
}

fn set_modes(terminal: impl AsFd, when: OptionalActions, modes: &Termios) {
    let set = || rustix::io::retry_on_intr(|| termios::tcsetattr(&terminal, when, modes));
    let _ = with_blocked(Signal::SIGTTOU, set);
}

fn write_all(terminal: BorrowedFd<'_>, mut bytes: &[u8]) {
    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::io::Errno;
    while !bytes.is_empty() {
        match rustix::io::write(terminal, bytes) {
            Ok(written) => bytes = &bytes[written..],
            // Another program has left the terminal non-blocking.
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&terminal, PollFlags::OUT)], None)),
            Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}

/// Asks on the controlling terminal, and gives the line typed. The command's input and output
/// wait meanwhile, and nothing that arrived before the question counts as its answer.
pub(crate) fn ask(question: &str) -> Option<String> {
    let mut terminal = open_controlling()?;
    let cooked = lock(&COOKED);
    if !is_in_foreground(&terminal)? {
        return None;
    }
    let current = termios::tcgetattr(&terminal).ok()?;
    set_modes(&terminal, OptionalActions::Drain, cooked.as_ref().unwrap_or(&current));
    std::thread::sleep(SETTLING);
    let mut line = [0; 256];
    let answer = termios::tcflush(&terminal, QueueSelector::IFlush)
        .map_err(io::Error::from)
        // The command may have left an escape sequence open, or the text invisible.
        .and_then(|()| write!(terminal, "\x18\x1b[0m\x1b(B\r\n\x1b[2K{question}"))
        .and_then(|()| terminal.read(&mut line));
    set_modes(&terminal, OptionalActions::Drain, &current);
    Some(String::from_utf8_lossy(&line[..answer.ok()?]).trim().to_owned())
}
