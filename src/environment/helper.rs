//! Runs the host programs behind `command` and `keychain` entries.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::quarantine::Quarantine;
use crate::policy::Source;

const TIME_LIMIT: Duration = Duration::from_secs(15);
const OUTPUT_LIMIT: usize = 64 * 1024;

/// A value, or the rest of a sentence that starts with the helper. It never quotes the output.
pub(super) type Outcome = Result<OsString, String>;

pub(super) fn command_line(source: &Source) -> Option<Vec<String>> {
    let (item, account) = match source {
        Source::Command(words) => return Some(words.clone()),
        Source::Keychain { item, account } => (item, account),
        _ => return None,
    };
    let (lookup, account_flag): (&[&str], _) = if cfg!(target_os = "macos") {
        (&["/usr/bin/security", "find-generic-password", "-w", "-s"], "-a")
    } else {
        (&["secret-tool", "lookup", "--", "service"], "account")
    };
    let account = account.iter().flat_map(|account| [account_flag, account]);
    Some(lookup.iter().copied().chain([&**item]).chain(account).map(Into::into).collect())
}

/// Runs the helpers side by side, and leaves none of their processes behind.
pub(super) fn run_all<'s>(
    sources: HashSet<&'s Source>,
    quarantine: &Quarantine,
) -> HashMap<&'s Source, Outcome> {
    let group = Group::new();
    let variables = quarantine.variables();
    let search = variables.iter().find(|(name, _)| name == "PATH").map(|(_, value)| &**value);
    let start = |source| {
        let words = command_line(source).unwrap_or_default();
        let mut command = Command::new(quarantine.program(&words, search)?);
        command.args(&words[1..]).current_dir("/").env_clear().envs(variables.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let group = group.as_ref().map_err(|cause| format!("could not start: {cause}"))?;
        let child = command.process_group(group.0.id() as i32).spawn();
        child.map(Running::new).map_err(|cause| format!("could not start: {cause}"))
    };

    let (mut outcomes, mut running) = (HashMap::new(), Vec::new());
    for source in sources {
        match start(source) {
            Ok(helper) => running.push((source, helper)),
            Err(why) => _ = outcomes.insert(source, Err(why)),
        }
    }
    // There is no portable descriptor for a child's exit, and a helper may leave its output open
    // in a daemon. So look often at first, when most of them end.
    let started = Instant::now();
    while !running.is_empty() {
        thread::sleep(
            (started.elapsed() / 16).clamp(Duration::from_micros(100), Duration::from_millis(10)),
        );
        let late = started.elapsed() > TIME_LIMIT;
        running.retain_mut(|(source, helper)| {
            let timed_out =
                || late.then(|| Err(format!("took longer than {} s", TIME_LIMIT.as_secs())));
            let outcome = helper.advance().or_else(timed_out);
            outcome.map(|outcome| outcomes.insert(*source, outcome)).is_none()
        });
    }
    outcomes
}

/// The helpers' process group. Its leader waits for its input to close and then kills the group,
/// so that happens even when the launcher is killed.
struct Group(Child);

impl Group {
    fn new() -> io::Result<Self> {
        let mut leader = Command::new("/bin/sh");
        // A helper that reads the terminal has its whole group stopped, and later hung up on.
        leader
            .args(["-c", "trap '' HUP TTIN TTOU; read _; kill -9 0"])
            .current_dir("/")
            .env_clear()
            .process_group(0);
        leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

struct Running {
    child: Child,
    pipe: Option<ChildStdout>,
    output: Vec<u8>,
}

impl Running {
    fn new(mut child: Child) -> Self {
        let pipe = child.stdout.take().filter(|pipe| rustix::io::ioctl_fionbio(pipe, true).is_ok());
        Self { child, pipe, output: Vec::new() }
    }

    /// Takes what has been written, and gives the outcome once there is one.
    fn advance(&mut self) -> Option<Outcome> {
        // Asked first, so that all it wrote before it ended is in the pipe.
        let status = self.child.try_wait();
        if let Some(pipe) = &mut self.pipe {
            // It keeps what it has read when the pipe runs dry.
            let _ = pipe
                .take((OUTPUT_LIMIT + 1 - self.output.len()) as u64)
                .read_to_end(&mut self.output);
        }
        if self.output.len() > OUTPUT_LIMIT {
            return Some(Err(format!("printed more than {} KiB", OUTPUT_LIMIT / 1024)));
        }
        match status {
            Ok(status) => status.map(|status| self.value(status)),
            Err(cause) => Some(Err(format!("could not be waited for: {cause}"))),
        }
    }

    fn value(&self, status: ExitStatus) -> Outcome {
        match self.output.trim_ascii() {
            _ if !status.success() => Err(format!("failed ({status})")),
            [] => Err("printed nothing".into()),
            value if value.contains(&0) => Err("printed a NUL byte".into()),
            value => Ok(OsString::from_vec(value.to_vec())),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
