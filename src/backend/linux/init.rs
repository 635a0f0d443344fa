//! PID 1 of a jail that has namespaces.
//!
//! It has two threads. The keeper holds the user namespace's capabilities, builds the file tree
//! and covers paths later on. The supervisor gives those up, takes on seccomp and Landlock, and
//! starts commands, which inherit both at no cost. While the keeper mounts, the supervisor makes
//! the network. When the process exits, the kernel kills everything in the jail.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::DumpableBehavior;
use rustix::thread::{CapabilitySet, CapabilitySets, LinkNameSpaceType, UnshareFlags};

use super::covers::Covers;
use super::rules::Rules;
use super::{root, superuser, system_calls};
use crate::Error;
use crate::backend::protocol::{Answer, Request, Setup};
use crate::egress::{PROXY, RESOLVER};
use crate::error::Step;
use crate::process::channel::Channel;
use crate::process::supervisor::Supervisor;
use crate::process::{raise_open_files_limit, tree};
use crate::sys::namespace::{add_loopback_address, network_namespace_of, raise_loopback, unshare};
use crate::sys::process::exit_now;

/// Who makes the namespaces and the file tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::backend) enum Builder {
    Init,
    Bubblewrap,
}

/// What the supervisor needs from the keeper before it can run commands.
struct Handover {
    rules: Rules,
    commands: Channel,
}

/// Returns when the launcher has gone.
pub(in crate::backend) fn run(builder: Builder, launcher: Channel) {
    match build(builder, &launcher) {
        Ok(covers) => keep(&launcher, covers),
        Err(error) => drop(launcher.send(&Answer::Err(error.into()))),
    }
}

fn build(builder: Builder, launcher: &Channel) -> Result<Covers, Error> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .step(|| "hide the init's memory")?;
    match unshare(UnshareFlags::NEWNS) {
        // Some hosts let bubblewrap pass on no capabilities. Then nothing can be covered later.
        Err(_) if builder == Builder::Bubblewrap => {}
        result => result.step(|| "make a mount namespace")?,
    }

    let (send_setup, setup_sent) = mpsc::sync_channel(1);
    let (send_handover, handover_sent) = mpsc::sync_channel(1);
    let (send_progress, progress) = mpsc::sync_channel(2);
    let supervise = move || {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            match confine(builder, &setup_sent, &handover_sent, &send_progress) {
                Ok((supervisor, commands)) => drop(supervisor.serve(commands)),
                Err(error) => {
                    // The keeper reports it, and ends the process.
                    let _ = send_progress.send(Err(error));
                    std::thread::sleep(std::time::Duration::MAX);
                }
            }
        }));
        exit_now(0)
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    thread.spawn(supervise).step(|| "start the supervisor")?;
    let progress = || progress.recv().map_err(io::Error::other).step(|| "start the supervisor")?;

    let root = (builder == Builder::Init).then(root::Root::new).transpose()?;
    let (setup, mut streams) = launcher.receive_with::<Setup>().step(|| "read the plan")?;
    let commands = Channel::from(streams.remove(0));
    let _ = send_setup.send((setup.trace, setup.limits));
    let layout = setup.layout;

    let mut covers = Covers::new(&layout);
    if let Some(root) = root {
        root.enter(&layout, &mut covers)?;
    }
    let rules = Rules::for_mounted(&layout, streams)?;
    covers.get_ready();
    covers.apply(&layout.covers)?;
    if superuser::is_caller() {
        covers.apply(&superuser::covers().step(|| "list /proc")?)?;
    }
    let _ = send_handover.send(Handover { rules, commands });

    let mut doorway = progress()?;
    if builder == Builder::Init {
        // Or `/proc/1/net` would show the host's connections.
        let network = network_namespace_of(&doorway[0]).step(|| "find the jail's network")?;
        rustix::thread::move_into_link_name_space(
            network.as_fd(),
            Some(LinkNameSpaceType::Network),
        )
        .step(|| "enter the jail's network")?;
    }
    doorway.extend(progress()?);
    let doorway: Vec<_> = doorway.iter().map(AsFd::as_fd).collect();
    launcher.send_with(&Answer::Ok(()), &doorway).step(|| "answer the launcher")?;
    Ok(covers)
}

/// The supervisor's part. Its progress is the network's sockets, then seccomp's notifications.
fn confine(
    builder: Builder,
    setup: &mpsc::Receiver<(bool, crate::process::protocol::ProcessLimits)>,
    handover: &mpsc::Receiver<Handover>,
    progress: &mpsc::SyncSender<Result<Vec<OwnedFd>, Error>>,
) -> Result<(Supervisor, Channel), Error> {
    let from_keeper = || "hear from the keeper";
    let _ = progress.send(Ok(make_network(builder).step(|| "make the jail's network")?));
    drop_capabilities().step(|| "drop capabilities")?;
    tree::adopt_orphans().step(|| "adopt orphans")?;

    let (trace, limits) = setup.recv().map_err(io::Error::other).step(from_keeper)?;
    let supervisor = Supervisor::new(&limits).step(|| "watch for children")?;
    raise_open_files_limit();
    let notifications = system_calls::in_namespaces(trace).install()?;

    let Handover { rules, commands } =
        handover.recv().map_err(io::Error::other).step(from_keeper)?;
    rules.enforce()?;
    let _ = progress.send(Ok(vec![notifications]));
    Ok((supervisor, commands))
}

/// Gives the proxy's and the resolver's sockets, which are ready before any command exists.
fn make_network(builder: Builder) -> io::Result<Vec<OwnedFd>> {
    if builder == Builder::Init {
        unshare(UnshareFlags::NEWNET | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS)?;
    }
    let proxy = socket(AddressFamily::INET, SocketType::STREAM)?;
    if builder == Builder::Init {
        raise_loopback(&proxy)?;
    }
    // glibc looks up no IPv4 names for some callers while 127.0.0.1 is the only address.
    let _ = add_loopback_address(&proxy, Ipv4Addr::new(127, 0, 0, 2));
    rustix::net::bind(&proxy, &PROXY)?;
    rustix::net::listen(&proxy, i32::MAX)?;

    // With no capability for a low port, the launcher steers lookups to another.
    let resolver = socket(AddressFamily::INET, SocketType::DGRAM)?;
    rustix::net::bind(&resolver, &RESOLVER).or_else(|_| {
        rustix::net::bind(&resolver, &SocketAddr::from((SocketAddr::from(RESOLVER).ip(), 0)))
    })?;
    Ok(vec![proxy, resolver])
}

fn socket(family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?)
}

/// Leaves this thread with no capability that it can use or pass on.
///
/// One harmless capability stays permitted until `exec`. The kernel lets nobody trace a thread
/// that is permitted more than they are, which guards the init a second time.
fn drop_capabilities() -> io::Result<()> {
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
    while let Ok(request) = launcher.receive() {
        let result = match request {
            Request::Cover(wanted) => covers.apply(&wanted).map(|()| None),
            Request::Socket { family, kind } => {
                let made = socket(AddressFamily::from_raw(family), SocketType::from_raw(kind));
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
