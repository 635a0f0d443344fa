//! What the user is told about a run: warnings as they come, refusals at the end, and the status.

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use vis_jail::events::Event;
use vis_jail::text::printable;
use vis_jail::{Cause, Error, Exit};

use crate::event_log::EventLog;
use crate::failure::{Failure, SETUP, TIMED_OUT};
use crate::sync::lock;

const MOST_SHOWN: usize = 20;
/// Bounds the memory that a command can fill by being refused.
const MOST_KEPT: usize = 1000;

#[derive(clap::Args, Default)]
pub struct ReportOptions {
    /// Append the start, the exit and every decision to FILE, as JSON lines
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    events: Option<PathBuf>,
    /// Print no warnings, and no summary of what was refused
    #[arg(long, short)]
    quiet: bool,
}

impl ReportOptions {
    pub fn open(&self) -> Result<Report, Failure> {
        let log = self.events.as_deref().map(EventLog::open).transpose()?;
        Ok(Report(Arc::new(State { log, quiet: self.quiet, noted: Mutex::default() })))
    }
}

pub struct Report(Arc<State>);

struct State {
    log: Option<EventLog>,
    quiet: bool,
    noted: Mutex<Noted>,
}

#[derive(Default)]
struct Noted {
    /// Whatever has been said or kept, so that nothing is repeated.
    seen: HashSet<String>,
    refusals: Vec<Refusal>,
}

struct Refusal {
    what: String,
    reason: String,
    fix: Option<String>,
    is_file: bool,
}

impl Report {
    /// The events file, if the jail has to keep commands away from it.
    pub fn file(&self) -> Option<&Path> {
        self.0.log.as_ref()?.file()
    }

    pub fn listener(&self) -> impl Fn(&Event) + Send + Sync + 'static {
        let state = Arc::clone(&self.0);
        move |event| state.note(event)
    }

    /// For a failure from before there was a jail to tell of it.
    pub fn not_started(&self, failure: &Failure) {
        let reason = anstream::adapter::strip_str(&failure.message).to_string();
        // Later lines quote the config file.
        let reason = reason.lines().next().unwrap_or_default().to_owned();
        self.0.note(&Event::NotStarted { reason });
    }

    /// Prints the summary, and ends as the command did.
    pub fn conclude(&self, exit: Result<Exit, Error>) -> Result<ExitCode, Failure> {
        self.summarise();
        let exit = exit?;
        match &exit.cause {
            Some(cause @ Cause::TimedOut) => return Err(Failure::new(TIMED_OUT, cause)),
            Some(cause @ Cause::Unguarded { .. }) => return Err(Failure::new(SETUP, cause)),
            Some(cause) => say(cause),
            None => {}
        }
        exit.pass_on()
    }

    fn summarise(&self) {
        let noted = lock(&self.0.noted);
        for Refusal { what, reason, fix, .. } in noted.refusals.iter().take(MOST_SHOWN) {
            say(format!("refused {what}: {reason}"));
            fix.iter().for_each(|fix| print_line(&format!("  to allow it: {fix}")));
        }
        if noted.refusals.len() > MOST_SHOWN {
            say("more was refused; --events FILE lists it all");
        }
        if noted.refusals.iter().any(|refusal| refusal.is_file) {
            smallest_change(&noted.refusals).iter().enumerate().for_each(|(index, line)| {
                if index == 0 {
                    say("the smallest change that allows all of it:");
                }
                print_line(&format!("  {line}"));
            });
        }
    }
}

impl State {
    fn note(&self, event: &Event) {
        if let Some(log) = &self.log {
            log.write(event);
        }
        if self.quiet {
            return;
        }
        match event {
            Event::Warning { message } if self.is_new(message) => say(message),
            Event::FileChanged { path, note } => say(format!("{}: {note}", path.display())),
            Event::Network(decision) if !decision.allowed => {
                let request = decision.method.as_ref().filter(|_| decision.lane != "connect");
                let method = request.map(|method| format!("{method} ")).unwrap_or_default();
                let port = decision.port.map(|port| format!(":{port}")).unwrap_or_default();
                let path = decision.path.as_deref().unwrap_or_default();
                let what = format!("{method}{}{port}{path}", decision.host);
                self.keep(&decision.host, what, &decision.reason, &decision.fix, false);
            }
            Event::FileRefused { path, access, reason, fix } => {
                let path = path.to_string_lossy();
                self.keep(&path, format!("to {access} {path}"), reason, fix, true);
            }
            _ => {}
        }
    }

    fn is_new(&self, key: &str) -> bool {
        let seen = &mut lock(&self.noted).seen;
        seen.len() < MOST_KEPT && seen.insert(key.to_owned())
    }

    /// Refusals of one host or file with the same reason and fix are one.
    fn keep(&self, subject: &str, what: String, reason: &str, fix: &Option<String>, is_file: bool) {
        if self.is_new(&format!("{subject}\0{reason}\0{fix:?}")) {
            let refusal = Refusal { what, reason: reason.into(), fix: fix.clone(), is_file };
            lock(&self.noted).refusals.push(refusal);
        }
    }
}

/// The flags on one line, and then each edit, without those that another one makes needless.
fn smallest_change(refusals: &[Refusal]) -> Vec<String> {
    let mut fixes: Vec<&str> =
        refusals.iter().filter_map(|refusal| refusal.fix.as_deref()).collect();
    fixes.sort_unstable();
    fixes.dedup();
    fn grant(fix: &str) -> Option<(bool, &Path)> {
        let (flag, path) =
            fix.split_once(' ').filter(|(flag, _)| ["--ro", "--rw"].contains(flag))?;
        Some((flag == "--rw", Path::new(path.trim_matches('\''))))
    }
    let is_needless = |fix: &str| {
        let others = fixes.iter().filter(|other| **other != fix).filter_map(|other| grant(other));
        grant(fix).is_some_and(|(writes, path)| {
            others
                .into_iter()
                .any(|(other_writes, other)| other_writes >= writes && path.starts_with(other))
        })
    };
    let needed = fixes.iter().copied().filter(|fix| !is_needless(fix));
    let (flags, edits): (Vec<_>, Vec<_>) = needed.partition(|fix| fix.starts_with("--"));
    let flags = Some(flags.join(" ")).filter(|flags| !flags.is_empty());
    flags.into_iter().chain(edits.into_iter().map(Into::into)).collect()
}

fn say(text: impl std::fmt::Display) {
    print_line(&format!("vis-jail: {text}"));
}

/// A terminal may be raw just now. A stderr that has closed is no reason to fail the command.
fn print_line(text: &str) {
    let mut stderr = std::io::stderr();
    let end = if stderr.is_terminal() { "\r\n" } else { "\n" };
    let _ = stderr.write_all((printable(text) + end).as_bytes());
}
