//! Stands in for a running command: passes signals on, and relays its terminal.
//!
//! The user's terminal is made raw only while the command needs its keys. Until then, other
//! programs of a pipeline or a script keep it, and the command runs in the background of its own
//! terminal, where the kernel stops it, and so tells us, as soon as it reads or sets modes.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{self, *};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::channel::Channel;
use super::console::{Console, standard_streams};
use super::front::{Front, reaches_both};
use super::protocol::{Control, Report};
use super::readable;
use crate::sys::files::{open_null, type_of};
use crate::sys::signals::{Caught, Signals, raise_uncaught};

pub(crate) const FORWARDED: [Signal; 10] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT];

/// More than a terminal buffers. It bounds the last read while something else is still writing.
const MOST_LEFT_OVER: usize = 1 << 20;

const RETRY: Duration = Duration::from_millis(10);

pub(crate) struct Relay<'a> {
    front: Option<&'a Front>,
    signals: Signals,
    terminal: Option<Terminals>,
}

/// The user's terminal, and the command's.
struct Terminals {
    console: Console,
    master: OwnedFd,
    /// The command has shown, or can be assumed, to want keys.
    wanted: bool,
    /// Keys typed on this terminal can only be meant for the command.
    is_sole_reader: bool,
    /// When the user last pressed the suspend key.
    suspend_key: Option<Instant>,
    /// Keys that the command's terminal had no room for yet.
    unsent: Vec<u8>,
    has_output: bool,
}

impl<'a> Relay<'a> {
    pub(crate) fn new(front: Option<&'a Front>) -> io::Result<Self> {
        Ok(Self { front, signals: Signals::catch(&FORWARDED)?, terminal: None })
    }

    /// Joins the two terminals, and lets the command start.
    pub(crate) fn join(
        &mut self,
        console: Console,
        master: OwnedFd,
        link: &Channel,
    ) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&master, true)?;
        // In the background, the modes are those of the shell's line editor.
        if console.is_ours() {
            console.copy_modes_to(&master)?;
        }
        let output = type_of(rustix::stdio::stdout())?;
        let is_sole_reader =
            console.streams[0] && !matches!(output, FileType::Fifo | FileType::Socket);
        let visible = self.front.and_then(|_| rustix::process::getppid());
        let visible = visible.unwrap_or_else(rustix::process::getpid);
        let leads_job = visible.as_raw_pid() == nix::unistd::getpgrp().as_raw();
        self.terminal = Some(Terminals {
            console,
            master,
            wanted: is_sole_reader && leads_job,
            is_sole_reader,
            suspend_key: None,
            unsent: Vec::new(),
            has_output: true,
        });
        self.resume(link);
        Ok(())
    }

    /// Relays until the command has ended, and gives that report.
    pub(crate) fn run(mut self, link: &Channel) -> io::Result<Report> {
        release_streams();
        loop {
            let terminal = self.terminal.as_ref();
            let sources = [
                Some(link.as_fd()),
                Some(self.signals.as_fd()),
                self.front.map(AsFd::as_fd),
                terminal.filter(|t| t.has_output).map(|t| t.master.as_fd()),
                terminal.filter(|t| t.listens()).map(|t| t.console.input()),
            ];
            let retry = terminal.filter(|t| !t.unsent.is_empty()).map(|_| Instant::now() + RETRY);
            let [report, signal, news, output, input] = readable(&sources, retry)?[..] else {
                unreachable!("there is an answer for each source")
            };
            match self.front.filter(|_| news).map(Front::next_signal) {
                Some(Ok(Some(caught))) => self.pass_on(link, caught),
                Some(Err(_)) => {
                    self.terminal = None;
                    raise_uncaught(libc::SIGKILL);
                }
                _ => {}
            }
            if let Some(terminal) = &mut self.terminal {
                terminal.show(if output { 1 } else { 0 });
                terminal.send_keys();
            }
            if input {
                self.take_keys(link);
            }
            if let Some(caught) = signal.then(|| self.signals.next()).flatten()
                && (self.front.is_none() || reaches_both(caught))
            {
                self.pass_on(link, caught);
            }
            if report {
                let report = link.receive();
                if let Some(terminal) = &mut self.terminal {
                    terminal.show(MOST_LEFT_OVER);
                }
                match report? {
                    Report::Stopped(signal) => self.stopped(link, signal),
                    ended => return Ok(ended),
                }
            }
        }
    }

    fn take_keys(&mut self, link: &Channel) {
        let Some(terminal) = &mut self.terminal else { return };
        if !terminal.console.is_raw() {
            // A line was typed for a command that waits for input before it reads.
            terminal.wanted = true;
            return self.resume(link);
        }
        let mut keys = [0; 4096];
        let Some(typed) = terminal.console.read(&mut keys) else {
            // Closing the command's terminal hangs it up in turn.
            self.terminal = None;
            return control(link, Control::SignalGroup(libc::SIGHUP));
        };
        if typed.suspends {
            terminal.suspend_key = Some(Instant::now());
        }
        terminal.unsent.extend_from_slice(&keys[..typed.length]);
        terminal.send_keys();
    }

    fn pass_on(&mut self, link: &Channel, Caught { signal, sender, from_terminal }: Caught) {
        match (signal, &self.terminal) {
            _ if sender == rustix::process::getpid().as_raw_pid() => {}
            (SIGWINCH, Some(terminal)) => terminal.console.copy_size_to(&terminal.master),
            (SIGCONT, _) => self.resume(link),
            (SIGTSTP, None) => {
                // With no terminal, the kernel discards `SIGTSTP` for a session's leader.
                control(link, Control::SignalGroup(libc::SIGSTOP));
                self.suspend(link, libc::SIGTSTP);
            }
            // These are sent to a whole group, as a rule, and a shell waits for its child to act.
            (SIGINT | SIGQUIT | SIGTSTP, _) => control(link, Control::SignalGroup(signal as i32)),
            _ if from_terminal => control(link, Control::SignalGroup(signal as i32)),
            _ => control(link, Control::Signal(signal as i32)),
        }
    }

    fn stopped(&mut self, link: &Channel, signal: i32) {
        let Some(terminal) = &mut self.terminal else { return };
        if [libc::SIGTTIN, libc::SIGTTOU].contains(&signal) {
            terminal.wanted = true;
            if terminal.console.is_ours() {
                // A typed line may have given it the terminal just as it stopped. Or it may keep
                // stopping, which must not make us spin.
                if terminal.console.is_raw() {
                    std::thread::sleep(RETRY);
                }
                return self.resume(link);
            }
        }
        terminal.console.restore();
        if terminal.suspend_key.take().is_some_and(|at| at.elapsed() < Duration::from_secs(2)) {
            // The key would have stopped the rest of the user's job too.
            crate::sys::process::kill(0, libc::SIGTSTP);
        }
        self.suspend(link, signal);
    }

    fn suspend(&mut self, link: &Channel, signal: i32) {
        let since = Instant::now();
        match self.front {
            Some(front) => front.suspend(signal).into_iter().for_each(|it| self.pass_on(link, it)),
            None => raise_uncaught(signal),
        }
        // With no shell to suspend us, a command that keeps stopping must not make us spin.
        std::thread::sleep(RETRY.saturating_sub(since.elapsed()));
        self.resume(link);
    }

    fn resume(&mut self, link: &Channel) {
        let foreground = self.terminal.as_ref().is_some_and(|terminal| {
            terminal.console.copy_size_to(&terminal.master);
            let foreground = terminal.wanted && terminal.console.is_ours();
            if foreground {
                terminal.console.make_raw();
            }
            foreground
        });
        control(link, Control::Resume { foreground });
    }
}

/// A command that has just ended no longer listens, and its report is on the way.
fn control(link: &Channel, control: Control) {
    let _ = link.send(&control);
}

impl Terminals {
    fn listens(&self) -> bool {
        let may_want = self.is_sole_reader && self.console.is_ours();
        self.console.has_keys && self.unsent.is_empty() && (self.console.is_raw() || may_want)
    }

    /// Shows the command's output, until there is no more or `enough` bytes have been shown.
    fn show(&mut self, enough: usize) {
        let mut output = [0; 16 << 10];
        let mut shown = 0;
        while self.has_output && shown < enough {
            match rustix::io::read(&self.master, &mut output) {
                Err(Errno::AGAIN | Errno::INTR) => return,
                Ok(0) | Err(_) => self.has_output = false,
                Ok(length) => {
                    self.console.write(&output[..length]);
                    shown += length;
                }
            }
        }
    }

    fn send_keys(&mut self) {
        if !self.unsent.is_empty() {
            match rustix::io::write(&self.master, &self.unsent) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(_) => self.unsent.clear(),
            }
        }
    }
}

/// Lets go of piped stdin and stdout, so that the other end notices when the command closes them.
pub(super) fn release_streams() {
    let [stdin, stdout, _] = standard_streams();
    if let Ok(null) = open_null() {
        if !stdin.is_terminal() {
            let _ = rustix::stdio::dup2_stdin(&null);
        }
        if !stdout.is_terminal() {
            let _ = rustix::stdio::dup2_stdout(&null);
        }
    }
}
