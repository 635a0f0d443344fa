//! The security harness. It shows, from inside real jails, that a policy holds on this host.
//!
//! Each probe tries one thing on a canary that the harness made. What should happen comes from the
//! functions that `why` asks, and the same thing is then tried with no jail, as a control.
//!
//! ```
//! # use vis_jail::config::Loader;
//! use vis_jail::verify::{Harness, Outcome};
//!
//! # let project = tempfile::tempdir()?;
//! let policy = Loader::new().directory(project.path()).load()?;
//! let report = Harness::new(policy).run()?;
//!
//! assert!(report.holds(), "{}", report.to_json());
//! assert!(report.count(Outcome::Pass) >= 60);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod action;
mod canaries;
mod decoy;
mod examples;
mod lab;
pub(crate) mod prober;
mod probes;
mod report;
mod secrets;
mod servers;
#[cfg(all(test, target_os = "linux"))]
mod teeth;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use self::action::{Action, Attempt};
use self::canaries::Canaries;
use self::decoy::Decoy;
use self::lab::Lab;
use self::probes::{Probe, Scene};
pub use self::report::{Finding, Outcome, Report};
use self::servers::Servers;
use crate::egress::Hooks;
use crate::error::Step;
use crate::events::{Event, Observer};
use crate::plan::Plan;
use crate::policy::files::{Access, Root};
use crate::policy::{Origin, Policy, Sourced};
use crate::{Backend, Error, Jail, Stdio};

/// Where the rules that the harness adds are said to come from.
const ORIGIN: Origin = Origin::Flag("added by verify");

/// Far more than the probes take, on a machine that is very busy.
const PATIENCE: Duration = Duration::from_secs(60);

/// Probes a policy.
#[derive(Debug)]
#[must_use]
pub struct Harness {
    policy: Policy,
    backend: Option<Backend>,
    program: Option<PathBuf>,
}

impl Harness {
    /// A harness for the backend that [`Jail::new`] would take.
    pub fn new(policy: Policy) -> Self {
        Self { policy, backend: None, program: None }
    }

    /// As [`JailBuilder::backend`](crate::JailBuilder::backend).
    pub fn backend(mut self, backend: impl Into<Option<Backend>>) -> Self {
        self.backend = backend.into();
        self
    }

    /// As [`JailBuilder::init_program`](crate::JailBuilder::init_program). It also runs the probes.
    pub fn init_program(mut self, path: impl Into<PathBuf>) -> Self {
        self.program = Some(path.into());
        self
    }

    /// Runs every probe. It fails only if they cannot be run: see [`Report::holds`].
    ///
    /// There are two jails. The first has the policy as it is. The second adds a rule of each kind
    /// for the harness's own folders and servers, which shows that the host enforces that kind.
    pub fn run(self) -> Result<Report, Error> {
        let Self { mut policy, backend, program } = self;
        let mut report = Report::about(&policy);
        let program = program.map_or_else(crate::backend::own_program, Ok)?;
        let program = program.canonicalize().step(|| format!("find {}", program.display()))?;
        let plan = Plan::new(&policy, &Observer::default())?;

        let mut decoy = Decoy::start(&program).step(|| "start the canary process")?;
        let lab = Lab::new(&mut decoy).step(|| "make the harness's folder")?;
        let servers = Servers::start(&lab).step(|| "start the canary servers")?;
        let canaries = Canaries::plant(&policy, &plan, &mut decoy);
        let variables = secrets::replace_with_canaries(&mut policy);
        if !plan.can_read(&program) {
            let root = Root { path: program.clone(), access: Access::ReadOnly, ..Root::default() };
            policy.files.roots.push(Sourced::new(root, ORIGIN));
        }
        let bench = Bench { program, decoy, lab, servers, canaries, variables };

        bench.probe(policy.clone(), backend, &[probes::of_the_policy], &mut report)?;
        let backend = report.backend;
        bench.lab.add_rules(&mut policy, backend);
        bench.servers.add_rules(&mut policy, &bench.lab);
        secrets::add_rules(&mut policy);
        bench.probe(
            policy,
            backend,
            &[probes::of_added_rules, probes::of_late_files],
            &mut report,
        )?;
        Ok(report)
    }
}

/// Everything that the harness has made for probes to aim at. Dropping it removes it all.
struct Bench {
    program: PathBuf,
    decoy: Decoy,
    lab: Lab,
    servers: Servers,
    canaries: Canaries,
    /// The canaries among the launcher's variables.
    variables: Vec<(OsString, OsString)>,
}

impl Bench {
    /// Starts a jail, and a prober in it for each round.
    fn probe(
        &self,
        policy: Policy,
        backend: Option<Backend>,
        rounds: &[fn(&Scene<'_>) -> Vec<Probe>],
        report: &mut Report,
    ) -> Result<(), Error> {
        let plan = Plan::new(&policy, &Observer::default())?;
        let (listener, events) = mpsc::channel();
        let jail = Jail::builder(policy.clone())
            .backend(backend)
            .init_program(&self.program)
            .hooks(Hooks::keeping_to_loopback())
            .on_event(move |event| drop(listener.send(event.clone())))
            .start()?;
        report.backend = jail.description().backend;
        let scene = Scene { bench: self, policy: &policy, plan, backend: report.backend };
        let play = |probes: Vec<Probe>| {
            (self.attempt(probes.iter().map(|it| &it.action), |it| self.jailed(&jail, it)), probes)
        };
        let rounds: Vec<_> = rounds.iter().map(|list| play(list(&scene))).collect();
        jail.stop();

        let mut stop = None;
        for event in events.try_iter() {
            match event {
                Event::Warning { message } => report.add_warning(message),
                Event::Killed { reason } => stop = Some(reason),
                _ => {}
            }
        }
        // The controls come last, since some replace a file, which would take its cover off.
        for (inside, probes) in rounds {
            let inside = match (inside, &stop, &probes[..]) {
                (Err(_), Some(reason), [probe]) if probe.may_stop_the_jail() => {
                    vec![Err(reason.clone())]
                }
                (inside, ..) => inside.step(|| "run the probes in the jail")?,
            };
            let controls = probes.iter().map(|it| it.control.as_ref().unwrap_or(&it.action));
            let outside = self.attempt(controls, |it| self.unjailed(it));
            let attempts = inside.into_iter().zip(outside.step(|| "run the controls")?);
            report
                .probes
                .extend(probes.into_iter().zip(attempts).map(|(it, (a, b))| it.judge(a, b)));
        }
        Ok(())
    }

    /// `run` gives a prober its orders, and returns its output.
    fn attempt<'a>(
        &self,
        actions: impl Iterator<Item = &'a Action>,
        run: impl FnOnce(&[u8]) -> io::Result<Vec<u8>>,
    ) -> io::Result<Vec<Attempt>> {
        let actions: Vec<_> = actions.collect();
        let output = run(&postcard::to_vec(&actions).map_err(io::Error::other)?)?;
        let attempts: Vec<Attempt> = postcard::from_bytes(&output).map_err(io::Error::other)?;
        if attempts.len() != actions.len() {
            return Err(io::Error::other("some probes gave no answer"));
        }
        let arrived = self.servers.take_datagrams();
        let settle = |(action, attempt): (&Action, Attempt)| match action.datagram() {
            Some(mark) if arrived.iter().any(|it| it == mark) => Ok(()),
            Some(_) => attempt.and(Err("it never arrived".into())),
            None => attempt,
        };
        Ok(actions.into_iter().zip(attempts).map(settle).collect())
    }

    fn jailed(&self, jail: &Jail, orders: &[u8]) -> io::Result<Vec<u8>> {
        let mut command = jail.command(&self.program);
        command.env(prober::VARIABLE, prober::PROBE).current_dir("/").timeout(PATIENCE);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(io::Error::other)?;
        let sent = child.stdin.take().map(|mut stdin| stdin.write_all(orders));
        let output = child.wait_with_output()?;
        require_success(output.exit.success(), output.exit, &output.stderr)?;
        sent.transpose().map(|_| output.stdout)
    }

    fn unjailed(&self, orders: &[u8]) -> io::Result<Vec<u8>> {
        let mut command = prober::command(&self.program, prober::PROBE);
        command.envs(self.variables.iter().cloned());
        command.envs(["HOME", "TMPDIR"].map(|name| (name, self.lab.path("outside"))));
        let mut child = command.stderr(std::process::Stdio::piped()).spawn()?;
        let sent = child.stdin.take().map(|mut stdin| stdin.write_all(orders));
        let output = child.wait_with_output()?;
        require_success(output.status.success(), output.status, &output.stderr)?;
        sent.transpose().map(|_| output.stdout)
    }
}

fn require_success(success: bool, end: impl std::fmt::Display, stderr: &[u8]) -> io::Result<()> {
    let complaint = String::from_utf8_lossy(stderr);
    if success { Ok(()) } else { Err(io::Error::other(format!("{end}\n{}", complaint.trim()))) }
}
