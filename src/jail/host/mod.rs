//! A jail that this process holds: its init, and the parts that serve it from outside.

mod proxy;
mod start;
mod supplied;
mod threads;
mod warden;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use self::proxy::Proxy;
use self::threads::Threads;
use self::warden::Warden;
use super::command::Invocation;
use super::{Cause, Description, Place, stdio};
use crate::draft::Session;
use crate::error::Step;
use crate::events::Limit;
use crate::plan::layout::{Cover, CoverKind, GrantKind};
use crate::plan::{Enforcer, Plan, Watch};
use crate::policy::Policy;
use crate::process::channel::Channel;
use crate::process::limits::Guard;
use crate::process::protocol::{Order, Spawn};
use crate::sync::lock;
use crate::{Error, environment};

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
    unstarted: Mutex<Option<Threads>>,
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

impl Host {
    fn services(&self) -> std::sync::MutexGuard<'_, Option<Services>> {
        lock(&self.services)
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
            let check =
                |it| stdio::require_stream(it).and_then(|()| stdio::require_not_hidden(*it, plan));
            streams.iter().try_for_each(check).step(|| "pass a standard stream on")?;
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
            umask: invocation.umask,
        };
        // A job on a terminal waits for the launcher before it starts.
        let can_wait = request.terminal.is_none();
        let sent = self.warden.init.order(&Order::Spawn(request), &descriptors);
        drop((far_link, fed));
        self.start_threads(can_wait.then_some(&link))?;
        match sent {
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

    fn cause(&self, status: ExitStatus, since: SystemTime) -> Option<Cause> {
        // A shell reports its child's signal as a code.
        let too_large =
            status.signal() == Some(libc::SIGXFSZ) || status.code() == Some(128 + libc::SIGXFSZ);
        if let Some(most) = self.policy.limits.file_size.as_ref().filter(|_| too_large) {
            return Some(Cause::Limit { limit: Limit::FileSize, value: most.value });
        }
        if let Some(Services { guard: Some(guard), .. }) = &*self.services() {
            guard.catch_up();
        }
        self.warden.killed_since(since)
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
        self.start_threads(None)?;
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
        egress.into_iter().for_each(Proxy::finish);
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.stop();
    }
}
