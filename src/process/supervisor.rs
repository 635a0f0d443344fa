//! Runs inside a jail: starts commands, signals them, times them out and reports how they end.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use nix::sys::signal::Signal;
use rustix::process::{Pid, WaitOptions, WaitStatus};

use super::channel::Channel;
use super::launch::{Limits, Terminals, launch, open_terminal, resource_limits, usual_terminal};
use super::protocol::{Control, Order, ProcessLimits, Report, Spawn};
use super::{readable, tree};
use crate::sys::process::{exit_now, fork, kill};
use crate::sys::signals::{Signals, with_blocked};
use crate::sys::spawn::{Failure, Group};

pub(crate) struct Supervisor {
    children: Signals,
    limits: Limits,
    terminals: Terminals,
    running: Vec<Running>,
    /// The forks that each supervise one job.
    leaders: Vec<Pid>,
    /// An earlier command may have left something that can signal the next one.
    has_company: bool,
}

struct Running {
    pid: Pid,
    /// It has none once its handle has been dropped.
    link: Option<Channel>,
    deadline: Option<Instant>,
    timed_out: bool,
    kill_on_drop: bool,
    /// The terminal of a job, whose session this process leads.
    job_terminal: Option<OwnedFd>,
}

impl Supervisor {
    pub(crate) fn new(limits: &ProcessLimits) -> io::Result<Self> {
        Self::with(resource_limits(limits), Box::new(usual_terminal))
    }

    fn with(limits: Limits, terminals: Terminals) -> io::Result<Self> {
        let children = Signals::catch(&[Signal::SIGCHLD])?;
        Ok(Self {
            children,
            limits,
            terminals,
            running: Vec::new(),
            leaders: Vec::new(),
            has_company: false,
        })
    }

    /// For a supervisor that may not open terminals itself.
    #[cfg(target_os = "linux")]
    pub(crate) fn with_terminals_from(
        self,
        make: impl Fn() -> io::Result<[OwnedFd; 2]> + 'static,
    ) -> Self {
        Self { terminals: Box::new(make), ..self }
    }

    /// Serves requests until the launcher closes the channel, or dies.
    pub(crate) fn serve(mut self, requests: Channel) -> io::Result<()> {
        loop {
            if !self.tend(Some(&requests))? {
                continue;
            }
            let (request, descriptors) = match requests.receive_with() {
                Ok((Order::Spawn(request), descriptors)) => (request, descriptors),
                Ok((Order::KillAll, _)) => {
                    tree::kill_all();
                    continue;
                }
                Err(_) => return Ok(()),
            };
            let mut descriptors = descriptors.into_iter();
            let Some(link) = descriptors.next().map(Channel::from) else { continue };
            let streams: Vec<OwnedFd> = descriptors.collect();
            if !request.terminal.as_ref().is_some_and(|terminal| terminal.job_control) {
                self.start(&request, link, streams);
            } else {
                match fork() {
                    Ok(Some(leader)) => self.leaders.push(leader),
                    Ok(None) => {
                        drop(requests);
                        self.lead_session(&request, link, streams);
                    }
                    Err(error) => drop(link.send(&Report::Failed(error.into()))),
                }
            }
            self.has_company = true;
        }
    }

    /// The kernel suspends a job only if its parent is in the same session, so a job gets a
    /// supervisor of its own that leads one.
    fn lead_session(self, request: &Spawn, link: Channel, streams: Vec<OwnedFd>) -> ! {
        let Self { children, limits, terminals, running, has_company, .. } = self;
        drop((children, running));
        if let Ok(mut leader) = Self::with(limits, terminals) {
            leader.has_company = has_company;
            // It outlives a hang-up, to report how the job ended.
            let _ = nix::sys::signal::SigSet::from(Signal::SIGHUP).thread_block();
            leader.start(request, link, streams);
            while !leader.running.is_empty() && leader.tend(None).is_ok() {}
        }
        exit_now(0)
    }

    fn start(&mut self, request: &Spawn, link: Channel, streams: Vec<OwnedFd>) {
        let started = self.launch(request, &link, &streams);
        drop(streams);
        match started {
            Ok((pid, job_terminal)) => {
                let _ = link.send(&Report::Started { pid: pid.as_raw_pid() });
                let deadline = request.timeout.and_then(|limit| Instant::now().checked_add(limit));
                let link = Some(link);
                self.running.push(Running {
                    pid,
                    link,
                    deadline,
                    timed_out: false,
                    kill_on_drop: request.kill_on_drop,
                    job_terminal,
                });
            }
            Err(failure) => drop(link.send(&Report::Failed(failure))),
        }
    }

    fn launch(
        &self,
        request: &Spawn,
        link: &Channel,
        streams: &[OwnedFd],
    ) -> Result<(Pid, Option<OwnedFd>), Failure> {
        let launch = |terminal, group| {
            launch(request, streams, terminal, group, &self.limits, self.has_company)
        };
        let Some(wanted) = &request.terminal else {
            return Ok((launch(None, Group::Session(None))?, None));
        };
        let [master, owned] = open_terminal(wanted, &self.terminals)?;
        link.send_with(&Report::Terminal, &[master.as_fd()])?;
        drop(master);
        let terminal = Some(owned.as_fd());
        if !wanted.job_control {
            return Ok((launch(terminal, Group::Session(terminal))?, None));
        }
        rustix::process::setsid()?;
        rustix::process::ioctl_tiocsctty(&owned)?;
        let foreground = matches!(link.receive()?, Control::Resume { foreground: true });
        let pid = launch(terminal, Group::Job(terminal.filter(|_| foreground)))?;
        Ok((pid, Some(owned)))
    }

    /// Waits for something to do, and does it. Says whether a request is waiting.
    fn tend(&mut self, requests: Option<&Channel>) -> io::Result<bool> {
        let mut sources = vec![Some(self.children.as_fd()), requests.map(AsFd::as_fd)];
        sources.extend(self.running.iter().map(|command| command.link.as_ref().map(AsFd::as_fd)));
        let deadline = self.running.iter().filter_map(|command| command.deadline).min();
        let ready = readable(&sources, deadline)?;

        let now = Instant::now();
        for (command, has_message) in self.running.iter_mut().zip(&ready[2..]) {
            if *has_message {
                command.obey();
            }
            if command.deadline.take_if(|deadline| *deadline <= now).is_some() {
                command.timed_out = true;
                tree::kill_command(command.pid);
            }
        }
        if ready[0] {
            while self.children.next().is_some() {}
            let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
            while let Ok(Some((pid, status))) = rustix::process::wait(options) {
                self.report(pid, status);
            }
        }
        Ok(ready[1])
    }

    fn report(&mut self, pid: Pid, status: WaitStatus) {
        if !status.stopped() {
            self.leaders.retain(|leader| *leader != pid);
        } else if self.leaders.contains(&pid) {
            // A job can stop its leader, which would then neither time it out nor report its end.
            tree::kill_command(pid);
        }
        let Some(index) = self.running.iter().position(|command| command.pid == pid) else {
            return;
        };
        if let Some(signal) = status.stopping_signal() {
            let command = &self.running[index];
            if command.job_terminal.is_some() {
                command.send(Report::Stopped(signal));
            }
            return;
        }
        let command = self.running.swap_remove(index);
        // Taking the terminal back spares what the job left running a hang-up when we exit.
        command.give_terminal_to(rustix::process::getpid());
        command.send(Report::Exited { wait_status: status.as_raw(), timed_out: command.timed_out });
    }
}

impl Running {
    fn obey(&mut self) {
        let pid = self.pid.as_raw_pid();
        match self.link.as_ref().map(Channel::receive) {
            Some(Ok(Control::Signal(signal))) => kill(pid, signal),
            Some(Ok(Control::SignalGroup(signal))) => kill(-pid, signal),
            Some(Ok(Control::Kill)) => tree::kill_command(self.pid),
            Some(Ok(Control::Resume { foreground })) => {
                if foreground {
                    self.give_terminal_back();
                }
                kill(-pid, libc::SIGCONT);
            }
            Some(Err(_)) | None => {
                self.link = None;
                if self.kill_on_drop {
                    tree::kill_command(self.pid);
                }
            }
        }
    }

    /// If one of the job's own jobs has the terminal, it keeps it.
    fn give_terminal_back(&self) {
        let holder = self.job_terminal.as_ref().map(rustix::termios::tcgetpgrp);
        if holder == Some(Ok(rustix::process::getpid())) {
            self.give_terminal_to(self.pid);
        }
    }

    fn give_terminal_to(&self, group: Pid) {
        if let Some(terminal) = &self.job_terminal {
            let _ = with_blocked(Signal::SIGTTOU, || rustix::termios::tcsetpgrp(terminal, group));
        }
    }

    fn send(&self, report: Report) {
        if let Some(link) = &self.link {
            let _ = link.send(&report);
        }
    }
}
