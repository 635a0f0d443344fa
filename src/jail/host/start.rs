//! From a policy to a running jail.

use std::path::Path;
use std::sync::{Arc, Mutex};

use super::{Host, Proxy, Services, Threads, Variables, Warden, supplied};
use crate::backend::protocol::Setup;
use crate::backend::{self, Built, Init, Job, Seatbelt};
use crate::draft::Session;
use crate::egress::Egress;
use crate::error::Step;
use crate::events::Observer;
use crate::jail::{Cause, Description, JailBuilder};
use crate::plan::{Plan, Watch};
use crate::policy::Policy;
use crate::process::limits::Guard;
use crate::process::protocol::ProcessLimits;
use crate::process::raise_open_files_limit;
use crate::sync::lock;
use crate::{Backend, Error, environment};

impl Host {
    pub(in crate::jail) fn start(options: JailBuilder) -> Result<Self, Error> {
        let observer = options.audience.observer();
        let JailBuilder { mut policy, backend, hooks, trace, head_start, streams, .. } = options;
        let is_foreground = options.is_foreground;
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
            let proxy = Box::new(|_| Ok(Proxy::OnHost(proxy)));
            let threads = Threads { proxy, doorway: Some(Vec::new()), waits_for_command: false };
            return host.start_services(plan, threads, None).map(|()| host);
        }
        let supplied = &egress.take_files();
        let layout = supplied::add_files(plan.layout.clone(), supplied.clone());

        let job = |early| {
            let (layout, limits) = (layout.clone(), limits.clone());
            let setup = Setup { layout, limits, trace, ..Setup::default() };
            let (streams, ends_launcher) = (&streams, is_foreground);
            Job { early, program: &program, plan: &plan, supplied, setup, streams, ends_launcher }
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
        let (served, warden) = (plan.clone(), host.warden.clone());
        let proxy = Box::new(move |doorway| {
            Proxy::serve(backend, egress, doorway, &served, &warden, trace)
        });
        // Under bubblewrap it is the proxy's start that completes the jail's network.
        let waits_for_command = is_foreground && backend != Backend::Bwrap;
        host.start_services(plan, Threads { proxy, doorway, waits_for_command }, draft)?;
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
            warden: Arc::new(Warden::new(init, backend, observer)),
            unstarted: Mutex::default(),
            services: Mutex::new(Some(Services::default())),
        }
    }

    fn start_services(
        &self,
        plan: Arc<Plan>,
        threads: Threads,
        draft: Option<Session>,
    ) -> Result<(), Error> {
        let warden = &self.warden;
        draft.iter().for_each(|draft| drop(warden.draft.set(draft.reach())));
        let killer = Arc::clone(warden);
        let exceeded = move |limit, value| killer.kill(Cause::Limit { limit, value });
        let (init, shared_memory) = (warden.init.pid(), warden.init.shared_memory.clone());
        let guard = Guard::start(&self.policy.limits, init, shared_memory, exceeded);
        let guard = guard.step(|| "enforce jail.limits")?;
        let watch = Some(Watch::new(plan, warden.clone(), warden.observer.clone()));
        *self.services() = Some(Services { egress: None, watch, guard, draft });
        let waits = lock(&self.unstarted).insert(threads).waits_for_command;
        if waits { Ok(()) } else { self.start_threads(None) }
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
