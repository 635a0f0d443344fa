//! A jail that this process holds: its init, and the parts that serve it from outside.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

#[cfg(target_os = "linux")]
use rustix::net::{AddressFamily, SocketType};

use super::command::Invocation;
use super::{Cause, Description, JailBuilder, Place, stdio, supplied};
use crate::backend::protocol::{Request, Setup};
use crate::backend::{self, Built, Init, Job, Seatbelt};
use crate::draft::{Reach, Session};
#[cfg(target_os = "linux")]
use crate::egress::{Doorway, JailSockets};
use crate::egress::{Egress, HostProxy};
use crate::error::Step;
use crate::events::{Event, Limit, Observer};
use crate::plan::layout::{Cover, CoverKind, GrantKind};
use crate::plan::{Enforcer, Plan, Watch};
use crate::policy::Policy;
use crate::process::channel::Channel;
#[cfg(target_os = "linux")]
use crate::process::channel::exactly;
use crate::process::limits::Guard;
use crate::process::protocol::{Order, ProcessLimits, Spawn};
use crate::process::raise_open_files_limit;
use crate::{Backend, Error, environment};

type Variables = Vec<(OsString, OsString)>;

pub(super) struct Host {
    description: Description,
    policy: Policy,
    /// An unconfined jail has none.
    plan: Option<Arc<Plan>>,
    values: environment::Cache,
    /// What the jail itself sets, above every other source.
    own_variables: Variables,
    warden: Arc<Warden>,
    /// Taken when the jail stops.
    services: Mutex<Option<Services>>,
}

#[derive(Default)]
struct Services {
    egress: Option<Proxy>,
    watch: Option<Watch>,
    guard: Option<Guard>,
    draft: Option<Session>,
}

/// Serves the jail's network, from one of its own or on the host's loopback.
enum Proxy {
    #[cfg(target_os = "linux")]
    Inside(crate::egress::Serving),
    #[cfg(target_os = "linux")]
    Brokered(backend::Liaison),
    OnHost(HostProxy),
}

/// What the services use to act on the jail.
struct Warden {
    init: Init,
    observer: Observer,
    last_kill: Mutex<Option<(Instant, Cause)>>,
    draft: OnceLock<Reach>,
}

impl Host {
    pub(super) fn start(options: JailBuilder) -> Result<Self, Error> {
        let observer = options.audience.observer();
        let JailBuilder { mut policy, backend, hooks, trace, head_start, streams, .. } = options;
        let program = options.init_program.map_or_else(backend::own_program, Ok)?;
        let mut draft = options.draft.map(|name| Session::begin(&name, &mut policy)).transpose()?;
        if policy.enabled() == Some(false) {
            drop(head_start);
            return Self::unconfined(policy, &program, observer);
        }
        let native = Backend::ALL.iter().copied().filter(|backend| backend.is_native());
        let candidates: Vec<Backend> = backend.map_or_else(|| native.collect(), |one| vec![one]);
        let candidates =
            if draft.is_some() { backend::for_drafts(candidates)? } else { candidates };

        // The init makes its namespaces while the plan is worked out.
        let early = head_start.filter(|(backend, _)| candidates.contains(backend));
        let early = early.map(|(backend, init)| (backend, Ok(init)));
        let early = early.or_else(|| Some((candidates[0], candidates[0].start_early(&program)?)));
        let limits = process_limits(&policy);
        policy.warnings.iter().for_each(|warning| observer.warn(warning));
        let mut plan = Plan::new(&policy, &observer)?;
        let is_seatbelt = candidates[0] == Backend::Seatbelt && Seatbelt::CAN_START;
        let seatbelt =
            is_seatbelt.then(|| Seatbelt::new(&policy, &mut plan, &program)).transpose()?;
        plan.prepare(&observer)?;
        draft.iter_mut().try_for_each(|draft| draft.lay_over(&mut plan, &policy))?;
        let mut plan = Arc::new(plan);
        let values = environment::Cache::default();
        let credentials = environment::credentials(&policy, &plan, &values, &observer);
        let mut egress = Egress::new(&policy, &plan, credentials, hooks, observer.clone())?;
        if let Some(seatbelt) = seatbelt {
            if trace {
                observer.warn("Seatbelt reports refused files only to the system's log");
            }
            let (init, proxy, variables) = seatbelt.start(&policy, &plan, egress, limits)?;
            let confinement = Some((Backend::Seatbelt, plan.clone()));
            let host = Self::new(confinement, policy, values, variables, init, observer);
            return host.start_services(&plan, Proxy::OnHost(proxy), None).map(|()| host);
        }
        let supplied = &egress.take_files();
        let layout = supplied::add_files(plan.layout.clone(), supplied.clone());

        let job = |early| {
            let setup = Setup { layout: layout.clone(), limits: limits.clone(), trace };
            Job { early, program: &program, plan: &plan, supplied, setup, streams: &streams }
        };
        let built = first_that_builds(&candidates, early, job);
        let Built { backend, init, doorway, moved } =
            built.map_err(|error| draft.iter().fold(error, |error, it| it.explain(error)))?;
        draft.iter_mut().try_for_each(|draft| draft.has_started(backend == Backend::Bwrap))?;

        let mut own_variables = egress.variables();
        if let Some(moved) = moved {
            let plan = Arc::get_mut(&mut plan).expect("nothing shares the plan yet");
            moved.apply(&mut plan.variables, &mut own_variables);
        }
        let host =
            Self::new(Some((backend, plan.clone())), policy, values, own_variables, init, observer);
        host.start_services(&plan, host.serve_inside(&plan, egress, doorway, trace)?, draft)?;
        Ok(host)
    }

    fn unconfined(policy: Policy, program: &Path, observer: Observer) -> Result<Self, Error> {
        let limits =
            ProcessLimits { usual_open_files: raise_open_files_limit(), ..Default::default() };
        let init = backend::start_unconfined(program, &Setup { limits, ..Setup::default() })?;
        let origin =
            policy.enabled.as_ref().map(|enabled| &enabled.origin).cloned().unwrap_or_default();
        observer.warn(format!("running with no jail, since jail.enabled is false ({origin})"));
        Ok(Self::new(None, policy, environment::Cache::default(), Vec::new(), init, observer))
    }

    fn new(
        confinement: Option<(Backend, Arc<Plan>)>,
        policy: Policy,
        values: environment::Cache,
        mut own_variables: Variables,
        init: Init,
        observer: Observer,
    ) -> Self {
        let (backend, plan) = confinement.unzip();
        own_variables.extend(backend.map(|_| ("VIS_JAIL".into(), "1".into())));
        let workspace = policy.workspace().map(Into::into);
        Self {
            description: Description { backend, workspace, pid: std::process::id() },
            policy,
            plan,
            values,
            own_variables,
            warden: Arc::new(Warden {
                init,
                observer,
                last_kill: Mutex::new(None),
                draft: OnceLock::new(),
            }),
            services: Mutex::new(Some(Services::default())),
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn serve_inside(
        &self,
        _: &Arc<Plan>,
        _: Egress,
        _: Vec<OwnedFd>,
        _: bool,
    ) -> Result<Proxy, Error> {
        unreachable!("only Linux builds a jail that has a network of its own")
    }

    #[cfg(target_os = "linux")]
    fn serve_inside(
        &self,
        plan: &Arc<Plan>,
        egress: Egress,
        doorway: Vec<OwnedFd>,
        trace: bool,
    ) -> Result<Proxy, Error> {
        let warden = &self.warden;
        let other_calls =
            trace.then(|| crate::process::trace::tracer(plan.clone(), warden.observer.clone()));
        if self.description.backend == Some(Backend::Landlock) {
            let [broker] = exactly(doorway).step(|| "reach the jail's broker")?;
            let liaison = backend::Liaison::start(
                broker.into(),
                plan.clone(),
                egress.reception(),
                other_calls,
            );
            return liaison.map(Proxy::Brokered).step(|| "start the proxy");
        }
        let [proxy, resolver, notifications] =
            exactly(doorway).step(|| "reach the jail's network")?;
        let doorway = Doorway {
            proxy: proxy.into(),
            resolver: resolver.into(),
            notifications,
            sockets: warden.clone(),
            other_calls,
        };
        egress.serve(doorway).map(Proxy::Inside).step(|| "start the proxy")
    }

    fn start_services(
        &self,
        plan: &Arc<Plan>,
        proxy: Proxy,
        draft: Option<Session>,
    ) -> Result<(), Error> {
        let (warden, egress) = (&self.warden, Some(proxy));
        draft.iter().for_each(|draft| drop(warden.draft.set(draft.reach())));
        let killer = Arc::clone(warden);
        let exceeded = move |limit, value| killer.kill(Cause::Limit { limit, value });
        let (init, shared_memory) = (warden.init.pid(), warden.init.shared_memory.clone());
        let guard = Guard::start(&self.policy.limits, init, shared_memory, exceeded);
        let guard = guard.step(|| "enforce jail.limits")?;
        let watch = Some(Watch::start(plan.clone(), warden.clone(), warden.observer.clone()));
        *self.services() = Some(Services { egress, watch, guard, draft });
        Ok(())
    }

    fn services(&self) -> std::sync::MutexGuard<'_, Option<Services>> {
        self.services.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn variables(&self, invocation: &Invocation) -> Result<BTreeMap<OsString, OsString>, Error> {
        let (plan, observer) = (self.plan.as_deref(), &self.warden.observer);
        let mut variables = environment::variables(
            &self.policy,
            plan,
            &invocation.variables,
            &self.values,
            observer,
        )?;
        for (name, mut value) in self.own_variables.iter().cloned() {
            // Java takes one list of options, and the jail's only add to the project's.
            if let Some(declared) = variables.get(&name).filter(|_| name == "JAVA_TOOL_OPTIONS") {
                value.extend([OsStr::new(" "), declared]);
            }
            variables.insert(name, value);
        }
        Ok(variables)
    }
}

impl Place for Host {
    fn description(&self) -> &Description {
        &self.description
    }

    fn start(&self, invocation: Invocation, streams: &[BorrowedFd<'_>]) -> Result<Channel, Error> {
        let (link, far_link) = Channel::pair().step(|| "make a channel")?;
        let mut descriptors = [&[far_link.as_fd()], streams].concat();
        let mut fed = None;
        if let Some(plan) = &self.plan {
            streams
                .iter()
                .try_for_each(stdio::require_stream)
                .step(|| "pass a standard stream on")?;
            let stdin = streams
                .first()
                .filter(|_| invocation.terminal.as_ref().is_none_or(|t| !t.streams[0]));
            let feed = stdin.and_then(|stdin| stdio::feed_if_protected(*stdin, plan));
            fed = feed.transpose().step(|| "pass stdin on")?;
        }
        if let Some(pipe) = &fed {
            descriptors[1] = pipe.as_fd();
        }

        let mut variables = self.variables(&invocation)?;
        let mut start_dir = self.policy.launcher.start_dir.as_path();
        let is_unseen = |plan: &Arc<Plan>| {
            !self.policy.workspace().is_some_and(|it| start_dir.starts_with(it))
                && !plan.can_read(start_dir)
        };
        // As with no workspace, for a server whose client starts it from anywhere.
        if invocation.directory.is_none() && self.plan.as_ref().is_some_and(is_unseen) {
            start_dir = variables.get(OsStr::new("HOME")).map_or(Path::new("/"), Path::new);
        }
        let directory = start_dir.join(invocation.directory.as_deref().unwrap_or(OsStr::new("")));
        let directory: PathBuf = directory.components().collect();
        variables.insert("PWD".into(), directory.clone().into());
        let limit = self.policy.limits.timeout.as_ref().map(|limit| limit.value);
        let request = Spawn {
            variables: variables.into_iter().collect(),
            arguments: invocation.arguments,
            directory: directory.into(),
            timeout: invocation.timeout.into_iter().chain(limit).min(),
            terminal: invocation.terminal,
            kill_on_drop: invocation.kill_on_drop,
        };
        match self.warden.init.order(&Order::Spawn(request), &descriptors) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Error::Stopped),
            sent => sent.step(|| "reach the jail").map(|()| link),
        }
    }

    fn explain_missing(&self, program: &OsStr) -> Option<String> {
        self.plan.as_ref()?.explain_missing(program)
    }

    fn end_signal(&self) -> Option<BorrowedFd<'_>> {
        Some(self.warden.init.end_signal())
    }

    fn cause(&self, status: ExitStatus, recent: Duration) -> Option<Cause> {
        // A shell reports its child's signal as a code.
        let too_large =
            status.signal() == Some(libc::SIGXFSZ) || status.code() == Some(128 + libc::SIGXFSZ);
        if let Some(most) = self.policy.limits.file_size.as_ref().filter(|_| too_large) {
            return Some(Cause::Limit { limit: Limit::FileSize, value: most.value });
        }
        if let Some(Services { guard: Some(guard), .. }) = &*self.services() {
            guard.catch_up();
        }
        let last_kill = self.warden.last_kill.lock().unwrap_or_else(PoisonError::into_inner);
        last_kill.clone().filter(|(at, _)| at.elapsed() <= recent).map(|(_, cause)| cause)
    }

    fn protect(&self, file: &Path) -> Result<(), Error> {
        let grant = self.plan.as_ref().and_then(|plan| plan.layout.grant_above(file));
        let Some(grant) = grant.filter(|grant| grant.kind == GrantKind::ReadWrite) else {
            return Ok(());
        };
        let folders = file.ancestors().skip(1).take_while(|folder| *folder != grant.target);
        let pins = folders.map(|folder| Cover { path: folder.into(), kind: CoverKind::Pinned });
        let mut covers: Vec<_> = [Cover { path: file.into(), kind: CoverKind::ReadOnly }]
            .into_iter()
            .chain(pins)
            .collect();
        covers.reverse();
        self.warden.cover(&covers).step(|| format!("protect {}", file.display()))
    }

    fn stop(&self) {
        let mut services = self.services();
        let Some(Services { egress, watch, guard, draft }) = services.take() else { return };
        self.warden.init.end();
        drop(guard);
        watch.into_iter().for_each(Watch::finish);
        if let Some((draft, plan)) = draft.zip(self.plan.as_ref()) {
            draft.finish(plan, &self.warden.observer);
        }
        match egress {
            #[cfg(target_os = "linux")]
            Some(Proxy::Inside(serving)) => serving.finish(),
            #[cfg(target_os = "linux")]
            Some(Proxy::Brokered(liaison)) => liaison.finish(),
            Some(Proxy::OnHost(proxy)) => proxy.finish(),
            None => {}
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.stop();
    }
}

fn process_limits(policy: &Policy) -> ProcessLimits {
    let value =
        |limit: &Option<crate::policy::Sourced<u64>>| limit.as_ref().map(|limit| limit.value);
    ProcessLimits {
        usual_open_files: raise_open_files_limit(),
        open_files: value(&policy.limits.open_files),
        file_size: value(&policy.limits.file_size),
        // Above the limit itself, so that the excess is seen and can be named.
        tasks: value(&policy.limits.processes).map(|most| most.saturating_mul(2).saturating_add(8)),
    }
}

/// Really building the jail is the only probe that cannot be wrong.
fn first_that_builds<'a>(
    candidates: &[Backend],
    mut early: Option<(Backend, Result<Init, Error>)>,
    job: impl Fn(Option<Result<Init, Error>>) -> Job<'a>,
) -> Result<Built, Error> {
    let mut failures = Vec::new();
    for &backend in candidates {
        let early = early.take_if(|(its, _)| *its == backend).map(|(_, init)| init);
        match backend.build(job(early)) {
            Ok(built) => return Ok(built),
            Err(error) if candidates.len() == 1 => return Err(error),
            Err(error) => failures.push((backend, error)),
        }
    }
    Err(Error::NoBackend { failures })
}

impl Warden {
    fn kill(&self, cause: Cause) {
        let record = Some((Instant::now(), cause.clone()));
        *self.last_kill.lock().unwrap_or_else(PoisonError::into_inner) = record;
        let recovers = matches!(cause, Cause::Limit { .. });
        if !recovers || self.init.order(&Order::KillAll, &[]).is_err() {
            self.init.stop();
        }
        self.observer.emit(|| Event::Killed { reason: cause.to_string() });
    }
}

impl Enforcer for Warden {
    fn cover(&self, covers: &[Cover]) -> io::Result<()> {
        if let Some(draft) = self.draft.get() {
            self.init.ask(&Request::Withhold(draft.secrets(covers)))?;
        }
        let answer = self.init.ask(&Request::Cover(covers.to_vec())).map(drop);
        // A jail that has been told to end needs no more covers.
        answer.or_else(|error| if self.init.is_stopped() { Ok(()) } else { Err(error) })
    }

    fn stop(&self, reason: String) {
        self.kill(Cause::Unguarded { reason });
    }
}

#[cfg(target_os = "linux")]
impl JailSockets for Warden {
    fn socket(&self, family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
        let request = Request::Socket { family: family.as_raw(), kind: kind.as_raw() };
        exactly(self.init.ask(&request)?).map(|[socket]| socket)
    }
}
