//! PID 1 of a jail that has namespaces.
//!
//! It has two threads. The keeper holds the user namespace's capabilities, builds the file tree
//! and covers paths later on. The supervisor gives those up, takes on seccomp and Landlock, and
//! starts commands, which inherit both at no cost. While the keeper mounts, the supervisor makes
//! the network. When the process exits, the kernel kills everything in the jail.
//!
//! The launcher gets two answers. The first says that the host allows every kind of step, so no
//! other backend need be tried. The second brings the descriptors to serve, once the confinement
//! is complete. In between, the launcher can get the first command ready.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::DumpableBehavior;
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use super::covers::{Covers, Vault};
use super::mounts::locate;
use super::root::{Host, Root};
use super::rules::Rules;
use super::{network, superuser, system_calls};
use crate::Error;
use crate::backend::bwrap_arguments::waiting_room;
use crate::backend::protocol::{Answer, Request, Setup};
use crate::error::Step;
use crate::layer::Layer;
use crate::plan::layout::{Cover, CoverKind};
use crate::process::channel::Channel;
use crate::process::supervisor::Supervisor;
use crate::process::{raise_open_files_limit, tree};
use crate::sys::namespace::unshare;
use crate::sys::process::exit_now;

/// Who makes the namespaces and the file tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::backend) enum Builder {
    Init,
    Bubblewrap,
}

/// What the keeper hands the supervisor, in this order.
struct Handovers {
    launcher: Arc<Channel>,
    setup: Receiver<Arc<Setup>>,
    rules: Receiver<Rules>,
    /// Commands may start once this has come.
    commands: Receiver<Channel>,
}

/// The supervisor's progress: first the network's sockets, then seccomp's notifications.
type Progress = Result<Vec<OwnedFd>, Error>;

/// Returns when the launcher has gone.
pub(in crate::backend) fn run(builder: Builder, launcher: Channel) {
    let launcher = Arc::new(launcher);
    match build(builder, &launcher) {
        Ok(covers) => keep(&launcher, covers),
        Err(error) => drop(launcher.send(&Answer::Err(error.into()))),
    }
}

fn build(builder: Builder, launcher: &Arc<Channel>) -> Result<Covers, Error> {
    let may_mount = match make_mount_namespace(builder) {
        // Some hosts let bubblewrap pass on no capabilities. Then nothing can be covered later.
        Err(_) if builder == Builder::Bubblewrap => false,
        result => result.map(|()| true).step(|| "make a mount namespace")?,
    };
    let own_mounts = File::open("/proc/self/ns/mnt").step(|| "open the mount namespace")?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .step(|| "hide the init's memory")?;

    let ((send_setup, setup), (send_rules, rules)) = (sync_channel(1), sync_channel(1));
    let ((send_commands, commands), (send_progress, progress)) = (sync_channel(1), sync_channel(2));
    let handovers = Handovers { launcher: launcher.clone(), setup, rules, commands };
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    let supervisor = move || supervise(builder, &handovers, &send_progress);
    let supervisor = thread.spawn(supervisor).step(|| "start the supervisor")?;

    let (root, vault) = (builder == Builder::Init).then(Root::new).transpose()?.unzip();
    let waiting = root.is_none().then(|| locate(&waiting_room()).ok()).flatten();
    let vault = vault.or_else(|| may_mount.then(Vault::new)?.ok());
    if waiting.is_some() && vault.is_none() {
        return Err(Error::Unenforceable {
            what: "a jail with a bubblewrap before 0.12, on a host that lets only it mount".into(),
            fix: "upgrade bubblewrap, or install the profile of `vis-jail doctor --apparmor`"
                .into(),
        });
    }
    let mut rules = Rules::for_system(root.as_ref().map(Root::tree))?;
    let (setup, mut streams) = launcher.receive_with::<Setup>().step(|| "read the plan")?;
    let (setup, commands) = (Arc::new(setup), Channel::from(streams.remove(0)));
    setup.processors.send_thread_away(&supervisor);
    let _ = send_setup.send(Arc::clone(&setup));
    let layout = &setup.layout;

    // It names the user's kernel keys, which no namespace keeps apart.
    let keys = vault.as_ref().map(|_| Cover { path: "/proc/keys".into(), kind: CoverKind::Hidden });
    let mut covers = Covers::new(layout, vault);
    let host = root.map(|root| root.enter(layout, &mut covers, &mut rules)).transpose()?;
    waiting.map(|room| Root::complete(room, layout, &mut covers)).transpose()?;
    if builder == Builder::Bubblewrap {
        covers.movable.note_the_rest(layout)?;
        rules.allow_grants(layout, &covers.movable)?;
    }
    covers.replace_links(layout)?;
    rules.allow_generated(layout)?;
    rules.allow_streams(&streams)?;
    drop(streams);
    let _ = send_rules.send(rules);

    let mut doorway = from_other_thread(&progress)??;
    if builder == Builder::Init && !Layer::NetworkNamespace.is_missing() {
        // Or `/proc/1/net` would show the host's connections.
        network::enter(&doorway[0]).step(|| "enter the jail's network")?;
    }
    covers.apply(&layout.covers)?;
    covers.apply(keys.as_slice())?;
    if superuser::is_caller() {
        covers.apply(&superuser::covers().step(|| "list /proc")?)?;
    }
    let _ = send_commands.send(commands);
    setup.processors.rejoin();

    doorway.extend(from_other_thread(&progress)??);
    // A socket holds its network namespace.
    let namespaces = [own_mounts.as_fd(), doorway[1].as_fd()];
    let doorway: Vec<_> = doorway.iter().map(AsFd::as_fd).chain(namespaces).collect();
    launcher.send_with(&Answer::Ok(()), &doorway).step(|| "answer the launcher")?;
    if hangs_up_soon(launcher) {
        exit_now(0);
    }
    host.map(Host::detach).transpose().step(|| "detach the host's files")?;
    Ok(covers)
}

/// What is left to do would compete with the first command's start, and a short one never needs it.
fn hangs_up_soon(launcher: &Channel) -> bool {
    let mut launcher = [PollFd::new(launcher, PollFlags::IN | PollFlags::RDHUP)];
    let _ = poll(&mut launcher, Some(&Timespec { tv_sec: 0, tv_nsec: 5_000_000 }));
    launcher[0].revents().contains(PollFlags::RDHUP)
}

/// A mount that the host makes later must not turn up, writable, inside a grant. But making the
/// plan may set an automount off, so [`Root::enter`] is what cuts the tie.
fn make_mount_namespace(builder: Builder) -> io::Result<()> {
    unshare(UnshareFlags::NEWNS)?;
    let tie = match builder {
        Builder::Init => MountPropagationFlags::DOWNSTREAM,
        Builder::Bubblewrap => MountPropagationFlags::PRIVATE,
    };
    Ok(mount_change("/", tie | MountPropagationFlags::REC)?)
}

fn from_other_thread<T>(channel: &Receiver<T>) -> Result<T, Error> {
    channel.recv().map_err(io::Error::other).step(|| "set the init up")
}

/// The supervisor's thread. It ends the process when the launcher has gone.
fn supervise(builder: Builder, handovers: &Handovers, progress: &SyncSender<Progress>) {
    let served = catch_unwind(AssertUnwindSafe(|| {
        let supervisor = confine(builder, handovers, progress)?;
        let _ = supervisor.serve(from_other_thread(&handovers.commands)?);
        Ok(())
    }));
    if let Ok(Err(error)) = served {
        // The keeper reports it, and ends the process.
        let _ = progress.send(Err(error));
        return;
    }
    exit_now(0)
}

fn confine(
    builder: Builder,
    handovers: &Handovers,
    progress: &SyncSender<Progress>,
) -> Result<Supervisor, Error> {
    let sockets = match builder {
        Builder::Init => network::make(),
        Builder::Bubblewrap => network::adopt(),
    };
    let _ = progress.send(Ok(sockets.step(|| "make the jail's network")?.into()));
    drop_capabilities().step(|| "drop capabilities")?;
    tree::adopt_orphans().step(|| "adopt orphans")?;

    let setup = from_other_thread(&handovers.setup)?;
    handovers.launcher.send(&Answer::Ok(())).step(|| "answer the launcher")?;
    let supervisor = Supervisor::new(&setup.limits).step(|| "watch for children")?;
    raise_open_files_limit();
    let notifications = system_calls::in_namespaces(setup.trace).install()?;
    from_other_thread(&handovers.rules)?.enforce()?;
    setup.processors.rejoin();
    let _ = progress.send(Ok(vec![notifications]));
    Ok(supervisor)
}

/// Leaves this thread with no capability that it can use or pass on.
///
/// One harmless capability stays permitted until `exec`. The kernel lets nobody trace a thread
/// that is permitted more than they are, which guards the init a second time.
pub(super) fn drop_capabilities() -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let held = rustix::thread::capabilities(None)?;
    let none = CapabilitySet::empty();
    let mut permitted = none;
    if held.effective.contains(CapabilitySet::SETPCAP) {
        // With an empty bounding set, `exec` gives root nothing back.
        for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
            match rustix::thread::remove_capability_from_bounding_set(capability) {
                Err(rustix::io::Errno::INVAL) => break,
                result => result?,
            }
        }
        permitted = held.permitted & CapabilitySet::NET_BIND_SERVICE;
    }
    let kept = CapabilitySets { effective: none, permitted, inheritable: none };
    Ok(rustix::thread::set_capabilities(None, kept)?)
}

/// Answers the launcher until it goes.
fn keep(launcher: &Channel, mut covers: Covers) {
    let mut upkeep = covers.upkeep();
    loop {
        upkeep.iter_mut().for_each(|upkeep| upkeep.until_readable(launcher));
        let Ok(request) = launcher.receive() else { return };
        let result = match request {
            Request::Cover(wanted) => {
                let applied = covers.apply(&wanted);
                covers.movable.require_in_place(&wanted).and(applied).map(|()| None)
            }
            Request::Withhold(secrets) => {
                super::overlay::withhold(&mut covers, &secrets).map(|()| None)
            }
            Request::Socket { family, kind } => {
                let made =
                    network::socket(AddressFamily::from_raw(family), SocketType::from_raw(kind));
                made.map(Some).step(|| "make a socket")
            }
        };
        let _ = match result {
            Ok(socket) => {
                launcher.send_with(&Answer::Ok(()), socket.as_ref().map(AsFd::as_fd).as_slice())
            }
            Err(error) => launcher.send(&Answer::Err(error.into())),
        };
    }
}
