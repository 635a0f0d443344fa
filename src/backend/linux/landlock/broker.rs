//! Answers the calls that the filter holds.
//!
//! A call is either performed here, on a copy of its arguments, or refused. It continues into the
//! kernel only where nothing that the command could change meanwhile would make it harmful.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, Result};

use super::caller::{Caller, Facts};
use super::files::{self, Files};
use super::ipc::{self, Ipc};
use super::liaison::{Launcher, Question};
use super::processes::Processes;
use super::sockets::{self, Sockets};
use crate::sync::lock;
use crate::sys::notify::{Notifications, Place, Reply};

/// The kernel's own error for an interrupted call, which it restarts if the handler says so.
const RESTART: i32 = 512;
/// How long a call that cannot finish yet is left alone before the next attempt.
pub(super) const PAUSE: Duration = Duration::from_millis(2);
pub(super) const SMALL_STACK: usize = 128 << 10;

pub(super) enum Answer {
    /// The kernel runs the call, reading its arguments afresh.
    Continue,
    Value(i64),
    /// The call returns a new descriptor for this file.
    Descriptor {
        file: OwnedFd,
        close_on_exec: bool,
        /// The broker's copy must be closed before the caller goes on, which takes a little longer.
        sole: bool,
    },
    /// The call would block. Each attempt waits for at most a [`PAUSE`].
    Later(Box<dyn FnMut() -> Result<Option<Answer>> + Send>, OnSignal),
}

impl Answer {
    /// Repeats an attempt that never waits, until it gives an answer.
    pub(super) fn now_or_later(
        attempt: impl Fn() -> Result<Option<Self>> + Send + 'static,
    ) -> Result<Self> {
        let at_once = attempt()?;
        let after_a_pause = move || {
            std::thread::sleep(PAUSE);
            attempt()
        };
        Ok(at_once.unwrap_or_else(|| Self::Later(Box::new(after_a_pause), OnSignal::Interrupt)))
    }
}

/// How a blocked call ends when its thread gets a signal.
#[derive(Clone, Copy)]
pub(super) enum OnSignal {
    Interrupt,
    Succeed,
}

pub(super) const DONE: Answer = Answer::Value(0);

pub(super) struct Broker {
    pub files: Files,
    pub sockets: Sockets,
    pub processes: Processes,
    pub ipc: Ipc,
    pub launcher: Arc<Launcher>,
    pub notifications: Arc<Notifications>,
    pub trace: bool,
}

/// One call at a time, so no command can move a path between its check and its use.
pub(super) fn serve(broker: &Mutex<Broker>) -> ! {
    let notifications = lock(broker).notifications.clone();
    loop {
        if let Ok(call) = notifications.receive() {
            let answer = lock(broker).answer(&Caller(call));
            deliver(&notifications, Caller(call), answer);
            continue;
        }
        // Once the jail is empty, receiving fails at once.
        let mut listener = [PollFd::new(&*notifications, PollFlags::IN)];
        if poll(&mut listener, None).is_ok() && listener[0].revents().contains(PollFlags::HUP) {
            std::thread::park();
        }
    }
}

impl Broker {
    fn answer(&mut self, caller: &Caller) -> Result<Answer> {
        let crate::sys::notify::Call { thread, number, arguments, .. } = caller.0;
        if self.trace && crate::process::trace::calls().any(|call| call.number == number) {
            self.launcher.ask(&Question::Trace { thread, number, arguments });
        }
        if let Some(request) = files::Request::of(caller) {
            self.files.answer(caller, request)
        } else if sockets::CALLS.contains(&number) {
            self.sockets.answer(caller, &mut self.files)
        } else if ipc::CALLS.contains(&number) {
            self.ipc.answer(caller)
        } else if let Some(answer) = self.processes.answer(caller) {
            answer
        } else if self.trace && crate::process::trace::calls().any(|call| call.number == number) {
            Ok(Answer::Continue)
        } else {
            Err(Errno::NOSYS)
        }
    }
}

fn deliver(notifications: &Arc<Notifications>, caller: Caller, answer: Result<Answer>) {
    let call = &caller.0;
    let reply = match answer {
        Err(errno) => Reply::Return(Err(errno)),
        Ok(Answer::Continue) => Reply::Continue,
        Ok(Answer::Value(value)) => Reply::Value(value),
        Ok(Answer::Descriptor { file, close_on_exec, sole }) => {
            let place = if sole { Place::Lowest } else { Place::LowestAsResult };
            match notifications.give(call, file, close_on_exec, place) {
                Ok(number) if sole => Reply::Value(number.into()),
                Ok(_) => return,
                Err(errno) => Reply::Return(Err(errno)),
            }
        }
        Ok(Answer::Later(attempt, on_signal)) => {
            let notifications = notifications.clone();
            let wait = move || {
                let answer = persist(&notifications, caller, attempt, on_signal);
                deliver(&notifications, caller, answer);
            };
            match std::thread::Builder::new().stack_size(SMALL_STACK).spawn(wait) {
                Ok(_) => return,
                Err(_) => Reply::Return(Err(Errno::NOMEM)),
            }
        }
    };
    notifications.reply(call, reply);
}

/// Only a fatal signal wakes a thread whose call has been received, so the others are looked for.
fn persist(
    notifications: &Notifications,
    caller: Caller,
    mut attempt: Box<dyn FnMut() -> Result<Option<Answer>> + Send>,
    on_signal: OnSignal,
) -> Result<Answer> {
    while notifications.is_waiting(&caller.0) {
        if let Some(answer) = attempt()? {
            return Ok(answer);
        }
        let status = caller.status()?;
        let pending = |set| Ok::<_, Errno>(status.number(set, 16)? & !status.number("SigBlk", 16)?);
        // The thread that the kernel has chosen for a signal goes back to sleep uninterruptibly.
        let is_chosen = status.word("State") == Some("D");
        // Or another has taken a signal to stop, and the process waits for this one.
        if is_chosen
            && (pending("SigPnd")? | pending("ShdPnd")? != 0
                || has_a_stopped_thread(caller.thread()))
        {
            return match on_signal {
                OnSignal::Succeed => Ok(DONE),
                OnSignal::Interrupt => Err(Errno::from_raw_os_error(RESTART)),
            };
        }
    }
    Err(Errno::INTR)
}

fn has_a_stopped_thread(process: i32) -> bool {
    let threads =
        std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let mut states = threads.flat_map(|it| Facts::read(&format!("{}/status", it.path().display())));
    states.any(|status| status.word("State") == Some("T"))
}
