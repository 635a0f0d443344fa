//! The init of a jail that has no namespaces.
//!
//! It is two processes. The first adopts every orphan, runs the broker, and kills everything when
//! the launcher goes. Its Landlock domain lets it change the writable grants. The second, the
//! supervisor, takes on seccomp and a narrower domain, and starts commands, which inherit both.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::process::{DumpableBehavior, Pid};

use super::broker::{self, Broker};
use super::files::Files;
use super::files::shared_memory::SharedMemory;
use super::files::terminals::Terminals;
use super::files::writable::Writable;
use super::heir::Heir;
use super::liaison::Launcher;
use super::processes::Processes;
use super::quarters::Quarters;
use super::reads::Reads;
use super::sockets::{Sockets, backstop};
use super::{Brief, GIVE_NAMESPACES, calls};
use crate::Error;
use crate::backend::linux::init::drop_capabilities;
use crate::backend::linux::rules::{CHANGE, DEVICE, READ, Rules, WRITE, rights_of};
use crate::backend::protocol::{Answer, Request, Setup};
use crate::error::Step;
use crate::plan::layout::{Grant, GrantKind, Layout};
use crate::process::channel::{Channel, exactly};
use crate::process::supervisor::Supervisor;
use crate::process::{raise_open_files_limit, readable, tree};
use crate::sync::lock;
use crate::sys::notify::{Notifications, read_memory};
use crate::sys::process::{exit_now, fork, make_kill_pass};

/// The version of Landlock that brought scopes.
const SCOPES: i32 = 6;
const TIDY_EVERY: Duration = Duration::from_secs(1);

struct Jail {
    broker: Arc<Mutex<Broker>>,
    reads: Reads,
    supervisor: Channel,
    _quarters: Quarters,
}

/// Returns when the launcher has gone, and every process of the jail with it.
pub(in crate::backend) fn run(launcher: Channel) {
    match build(&launcher) {
        Ok(jail) => {
            keep(&launcher, &jail);
            tree::end_all();
            let mut broker = lock(&jail.broker);
            drop((broker.files.shared_memory.take(), std::mem::take(&mut broker.ipc)));
        }
        Err(error) => {
            let _ = launcher.send(&Answer::Err(error.into()));
            tree::end_all();
        }
    }
}

fn build(launcher: &Channel) -> Result<Jail, Error> {
    // The broker acts for commands, so it may have no more than they do.
    drop_capabilities().step(|| "drop capabilities")?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
        .step(|| "adopt orphans")?;
    let (mut own_rules, mut rules) = (Rules::new()?, Rules::new()?);
    let is_scoped = crate::sys::confine::landlock_version().is_ok_and(|it| it >= SCOPES);

    let brief = launcher.receive::<Brief>().step(|| "read the plan")?;
    let quarters = brief.quarters.make().step(|| "make the jail's own folder")?;
    let (mut setup, mut streams) = launcher.receive_with::<Setup>().step(|| "read the plan")?;
    let commands = Channel::from(streams.remove(0));
    let mut layout = std::mem::take(&mut setup.layout);
    let shared_memory =
        SharedMemory::new(&quarters, &layout.grants).step(|| "make the jail's shared memory")?;
    layout.grants.push(Grant::in_place(&quarters.folder, GrantKind::ReadOnly));
    layout
        .grants
        .extend(shared_memory.iter().map(|it| Grant::in_place(&it.own, GrantKind::Private)));
    own_rules.allow_streams(&streams)?;
    confine_broker(own_rules, &layout, &quarters)?;

    let (near, far) = Channel::pair().step(|| "make a channel")?;
    let Some(supervisor) = fork().step(|| "start the supervisor")? else {
        drop((near, streams));
        let processes = Processes { supervisor: rustix::process::getpid(), is_scoped };
        supervise(&setup, processes, rules, far.into(), commands, (shared_memory, quarters));
    };
    drop((far, commands));
    setup.processors.send_away(supervisor);
    setup.processors.rejoin();
    // It must outlive the commands, also after a `pkill` that was meant for the launcher.
    let _ = nix::sys::signal::SigSet::all().thread_block();
    let processes = Processes { supervisor, is_scoped };
    require_sight_of(supervisor)?;
    let go_on = || near.send(&()).step(|| "reach the supervisor");
    go_on()?;

    // The supervisor installs its filter meanwhile. It has the same ruleset.
    let reads = Reads::allow(&mut rules, &layout)?;
    rules.allow_streams(&streams)?;
    let streams = streams.into_iter().filter_map(identity_if_writable).collect();
    let mut terminals = Terminals::default();
    if brief.has_terminal
        && let Ok(terminal) = terminals.reserve()
    {
        rules.allow_file(terminal, DEVICE).step(|| "add a Landlock rule for the terminal")?;
    }
    // A supervisor that has failed cannot be written to, but has left its answer.
    let _ = go_on();
    raise_open_files_limit();
    let (answer, listener) = near.receive_with::<Answer>().step(|| "hear from the supervisor")?;
    answer?;
    let [listener] = exactly(listener).step(|| "hear from the supervisor")?;

    let (questions, liaison) = Channel::pair().step(|| "make a channel")?;
    let (asked, notifications) =
        (Arc::new(Launcher(questions)), Arc::new(Notifications::new(listener)));
    let writable = Writable::new(&layout.grants, &layout.covers, asked.clone());
    let sockets = Sockets::new(&layout.grants, supervisor, asked.clone(), notifications.clone());
    let broker = Arc::new(Mutex::new(Broker {
        files: Files {
            writable,
            shared_memory,
            temp: brief.quarters.temp_link(),
            terminals,
            processes,
            streams,
            longest: setup.limits.file_size,
        },
        sockets,
        processes,
        ipc: Default::default(),
        launcher: asked,
        notifications,
        trace: setup.trace,
    }));
    let (served, ended) = (broker.clone(), Channel::from(dup(&near)?));
    let serve = move || {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| broker::serve(&served)));
        ended.close();
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(serve).step(|| "start the broker")?;
    launcher.send_with(&Answer::Ok(()), &[liaison.as_fd()]).step(|| "answer the launcher")?;
    Ok(Jail { broker, reads, supervisor: near, _quarters: quarters })
}

fn identity_if_writable(stream: OwnedFd) -> Option<(u64, u64)> {
    let writes = rustix::fs::fcntl_getfl(&stream).ok()?.intersects(OFlags::RWMODE);
    rustix::fs::fstat(&stream).ok().filter(|_| writes).map(|it| (it.st_dev, it.st_ino))
}

fn dup(channel: &Channel) -> Result<OwnedFd, Error> {
    channel.as_fd().try_clone_to_owned().step(|| "make a channel")
}

/// Should the broker ever be tricked, it still changes nothing outside the writable grants.
fn confine_broker(mut rules: Rules, layout: &Layout, quarters: &Quarters) -> Result<(), Error> {
    rules.allow(Path::new("/"), READ)?;
    rules.allow(Path::new("/proc"), CHANGE)?;
    rules.allow(Path::new("/dev"), DEVICE)?;
    rules.allow(quarters.folder.parent().unwrap_or(&quarters.folder), WRITE)?;
    for grant in layout.grants.iter().filter(|grant| grant.kind != GrantKind::ReadOnly) {
        rules.allow(&grant.source, rights_of(grant.kind))?;
    }
    rules.enforce()
}

/// The broker reads arguments from its callers' memory, and finds processes through `/proc`.
fn require_sight_of(supervisor: Pid) -> Result<(), Error> {
    static KNOWN: u8 = 0;
    let memory = read_memory(supervisor.as_raw_pid(), (&raw const KNOWN) as u64, &mut [0]);
    let listed = || std::fs::metadata(format!("/proc/{supervisor}/task/{supervisor}/children"));
    match memory.map(|_| listed()) {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(cause)) => Err(Error::Unenforceable {
            what: format!(
                "a jail with no namespaces: /proc does not list a process's children ({cause})"
            ),
            fix: format!(
                "mount /proc, on a kernel with CONFIG_PROC_CHILDREN, or {GIVE_NAMESPACES}"
            ),
        }),
        Err(cause) => Err(Error::Unenforceable {
            what: format!(
                "a jail with no namespaces: its init may not read its commands' memory ({cause})"
            ),
            fix: format!(
                "set kernel.yama.ptrace_scope to 1 and allow process_vm_readv, or {GIVE_NAMESPACES}"
            ),
        }),
    }
}

/// The second process.
fn supervise(
    setup: &Setup,
    processes: Processes,
    rules: Rules,
    init: Arc<Channel>,
    commands: Channel,
    folders: (Option<SharedMemory>, Quarters),
) -> ! {
    let confine = || {
        let wait = || init.receive::<()>().step(|| "hear from the init");
        wait()?;
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .step(|| "hide the supervisor's memory")?;
        tree::adopt_orphans().step(|| "adopt orphans")?;
        let supervisor = Supervisor::new(&setup.limits).step(|| "watch for children")?;
        raise_open_files_limit();
        let heir = Heir::start(init.clone(), folders).step(|| "watch the init")?;
        backstop::enforce()?;
        let pass = make_kill_pass().step(|| "make a secret")?;
        let listener = calls::filter(processes, pass, setup.trace).install_for_broker()?;
        wait()?;
        setup.processors.rejoin();
        rules.enforce()?;
        init.send_with(&Answer::Ok(()), &[listener.as_fd()]).step(|| "answer the init")?;
        Ok::<_, Error>((supervisor, heir))
    };
    match confine() {
        Ok((supervisor, heir)) => {
            // The broker cannot read this process's memory, so it is asked in so many words.
            let open_terminal = move || -> io::Result<_> {
                init.send(&())?;
                exactly(init.receive_with::<()>()?.1)
            };
            let _ = supervisor.with_terminals_from(open_terminal).serve(commands);
            heir.end_jail();
        }
        Err(error) => drop(init.send(&Answer::Err(error.into()))),
    }
    exit_now(0)
}

/// Waits for the broker, which a command can hold up, unless the launcher goes first.
fn turn<'a>(launcher: &Channel, jail: &'a Jail) -> Option<MutexGuard<'a, Broker>> {
    let pause = Timespec { tv_sec: 0, tv_nsec: 200_000 };
    loop {
        match jail.broker.try_lock() {
            Err(TryLockError::WouldBlock) => {}
            taken => return taken.ok(),
        }
        let mut hung_up = [PollFd::new(launcher, PollFlags::RDHUP)];
        if rustix::event::poll(&mut hung_up, Some(&pause)) == Ok(1) {
            return None;
        }
    }
}

/// Answers the launcher and the supervisor until either goes.
fn keep(launcher: &Channel, jail: &Jail) -> Option<()> {
    let mut tidied = Instant::now();
    loop {
        let sources = [Some(launcher.as_fd()), Some(jail.supervisor.as_fd())];
        let ready = readable(&sources, Some(tidied + TIDY_EVERY)).ok()?;
        if ready[0] {
            let Request::Cover(covers) = launcher.receive().ok()? else { return None };
            // A jail that has to stop does not wait for the broker.
            let answer: Answer = jail.reads.require_hidden(&covers).map_err(Into::into);
            if answer.is_ok() {
                turn(launcher, jail)?.files.writable.cover(&covers);
            }
            launcher.send(&answer).ok()?;
        }
        if ready[1] {
            jail.supervisor.receive::<()>().ok()?;
            let pair = turn(launcher, jail)?.files.terminals.make_pair();
            let pair: Vec<_> = pair.iter().flatten().map(AsFd::as_fd).collect();
            jail.supervisor.send_with(&(), &pair).ok()?;
        }
        if tidied.elapsed() >= TIDY_EVERY {
            tidied = Instant::now();
            // A command can keep the broker busy, and must not keep the jail from ending.
            if let Ok(mut broker) = jail.broker.try_lock() {
                broker.sockets.tidy();
                broker.ipc.forget_the_removed();
            }
        }
    }
}
