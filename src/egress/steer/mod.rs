//! Serves a jail that has a network namespace of its own, from outside it.
//!
//! That namespace holds only loopback, and it is the boundary. Steering merely gives programs
//! that ignore the proxy a way to the gate, so a command that tricks it gains nothing.

mod direct;
pub(super) mod dns;
mod inbound;
mod parking;
mod reception;
mod records;
mod unheard;

use std::cell::OnceCell;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::net::{AddressFamily, SocketType};
use tokio::runtime::Handle;

use super::gate::Gate;
use super::runtime::{self, LINGER, Running};
use crate::plan::layout::GeneratedFile;
use crate::sys::namespace::add_loopback_address;
use crate::sys::notify::{Notifications, Reply};
pub(crate) use direct::internet_address;
use inbound::Inbound;
use parking::Parking;
pub(crate) use reception::{Arrival, Reception};

/// Where the jail's DNS listens inside.
pub(crate) const RESOLVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 53), 53);

/// The launcher's hold on a jail's network namespace.
pub(crate) struct Doorway {
    /// Listening on [`PROXY`](super::PROXY) inside.
    pub proxy: TcpListener,
    /// Bound to [`RESOLVER`] inside, or to another port there if 53 is not permitted.
    pub resolver: UdpSocket,
    /// The seccomp listener for `connect` and `listen`.
    pub notifications: OwnedFd,
    pub sockets: Arc<dyn JailSockets>,
    /// Sees any other call that the filter sends, before the call goes on.
    pub other_calls: Option<Arc<OtherCalls>>,
}

impl Doorway {
    /// bubblewrap puts the init in a second user namespace, with no say over the network. The
    /// launcher owns the first one, so it takes port 53 and adds the address that glibc looks for.
    fn finish_for_init(&mut self) -> io::Result<()> {
        if self.resolver.local_addr()? != RESOLVER.into() {
            let resolver = self.sockets.socket(AddressFamily::INET, SocketType::DGRAM)?;
            rustix::net::bind(&resolver, &RESOLVER)?;
            self.resolver = resolver.into();
            add_loopback_address(&self.resolver, Ipv4Addr::new(127, 0, 0, 2))?;
        }
        Ok(())
    }
}

/// Takes the calling thread's id, the call's number and its arguments.
pub(crate) type OtherCalls = dyn Fn(u32, i64, [u64; 6]) + Send + Sync;

/// Makes sockets that belong to the jail's network namespace.
pub(crate) trait JailSockets: Send + Sync {
    fn socket(&self, family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd>;
}

/// Serves a jail's network until it is dropped, which returns at once.
pub(crate) struct Serving {
    gate: Arc<Gate>,
    stop: Arc<OwnedFd>,
}

impl Serving {
    pub(super) fn start(gate: Arc<Gate>, mut doorway: Doorway) -> io::Result<Self> {
        // If this fails too, lookups that use `connect` are still steered.
        let _ = doorway.finish_for_init();
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let serving = Self { gate: gate.clone(), stop: stop.clone() };
        let doorman = move || Doorman::new(gate, doorway).watch(&stop);
        std::thread::Builder::new().name("vis-jail-door".into()).spawn(doorman)?;
        Ok(serving)
    }

    /// Call it after the jail's last process has ended. Outside, the kernel would go on sending
    /// what a program wrote just before it exited; here the launcher has to.
    pub(crate) fn finish(&self) {
        self.gate.relay.wait_until_sent(LINGER);
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.stop, &1_u64.to_ne_bytes());
    }
}

/// Answers notifications on a thread of its own, so that a busy proxy never delays a local
/// `connect`, and starts the proxy when it is first needed.
struct Doorman {
    gate: Arc<Gate>,
    proxy: TcpListener,
    resolver: UdpSocket,
    notifications: Arc<Notifications>,
    sockets: Arc<dyn JailSockets>,
    other_calls: Option<Arc<OtherCalls>>,
    parking: OnceCell<Option<Arc<Parking>>>,
    inbound: Arc<Inbound>,
    runtime: OnceCell<Option<Running>>,
}

impl Doorman {
    fn new(gate: Arc<Gate>, doorway: Doorway) -> Self {
        let Doorway { proxy, resolver, notifications, sockets, other_calls } = doorway;
        let notifications = Arc::new(Notifications::new(notifications));
        let (parking, runtime, inbound) = Default::default();
        Self {
            gate,
            proxy,
            resolver,
            notifications,
            sockets,
            other_calls,
            parking,
            inbound,
            runtime,
        }
    }

    fn watch(self, stop: &OwnedFd) {
        // Signals are the host program's to take, and `splice` has no way to suppress SIGPIPE.
        let _ = nix::sys::signal::SigSet::all().thread_block();
        loop {
            let all = [
                stop.as_fd(),
                self.notifications.as_fd(),
                self.proxy.as_fd(),
                self.resolver.as_fd(),
            ];
            let mut watched = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let count = if self.runtime.get().is_some() { 2 } else { 4 };
            if poll(&mut watched[..count], None).is_err() {
                continue;
            }
            let [stopped, calls, clients, queries] = watched.map(|fd| fd.revents());
            if calls.contains(PollFlags::IN) {
                self.answer();
            } else if !calls.is_empty() {
                // The jail is empty. What it left in tunnels flows on until the stop.
                while poll(&mut [PollFd::new(stop, PollFlags::IN)], None).is_err() {}
                return;
            }
            if !stopped.is_empty() {
                return;
            }
            if !(clients | queries).is_empty() {
                self.runtime();
            }
        }
    }

    fn answer(&self) {
        let Ok(call) = self.notifications.receive() else { return };
        let reply = match call.number {
            libc::SYS_connect => self.on_connect(&call),
            libc::SYS_listen => self.on_listen(&call).map(|()| Some(Reply::Continue)),
            number => {
                if let Some(see) = &self.other_calls {
                    see(call.thread as u32, number, call.arguments);
                }
                Ok(Some(Reply::Continue))
            }
        };
        // Whatever is wrong with the call, the kernel has the right error for it.
        if let Some(reply) = reply.unwrap_or(Some(Reply::Continue)) {
            self.notifications.reply(&call, reply);
        }
    }

    fn runtime(&self) -> Option<&Handle> {
        let started = self.runtime.get_or_init(|| {
            let warn = |cause: &io::Error| {
                self.gate.observer.warn(format!("cannot start the egress proxy: {cause}"));
                // Clients then fail at once, where they would have waited for ever.
                let _ = rustix::net::shutdown(&self.proxy, rustix::net::Shutdown::Both);
            };
            self.start_runtime().inspect_err(warn).ok()
        });
        started.as_ref().map(|(handle, _)| handle)
    }

    fn start_runtime(&self) -> io::Result<Running> {
        let (handle, stop) = runtime::start(&self.gate, &self.proxy)?;
        let _entered = handle.enter();
        self.resolver.set_nonblocking(true)?;
        handle
            .spawn(dns::serve_datagrams(self.gate.clone(), self.resolver.try_clone()?.try_into()?));
        Ok((handle.clone(), stop))
    }
}

/// For a socket on loopback, or a listener whose sockets inherit it. Where BBR is the default, it
/// would space packets out with a timer for each, which costs more than a tunnel's own work.
pub(crate) fn stop_pacing(socket: impl AsFd) {
    let _ = rustix::net::sockopt::set_tcp_congestion(socket, "reno");
}

/// The files that send the jail's lookups to its own DNS. The host's `hosts` file stays private,
/// and its names still resolve once they are allowed.
pub(super) fn resolver_files() -> [GeneratedFile; 3] {
    let system = rustix::system::uname();
    let name = system.nodename().to_string_lossy();
    let also = if localhost_has_ipv6() { "localhost " } else { "" };
    let hosts =
        format!("127.0.0.1 localhost\n::1 {also}ip6-localhost\n127.0.0.1 {name}\n::1 {name}\n");
    let resolver = format!("nameserver {}\noptions edns0 timeout:15 attempts:2\n", RESOLVER.ip());
    let sources = "passwd: files\ngroup: files\nhosts: files dns\nnetworks: files\n\
                   protocols: files\nservices: files\n";
    [("/etc/hosts", hosts), ("/etc/resolv.conf", resolver), ("/etc/nsswitch.conf", sources.into())]
        .map(|(path, content)| GeneratedFile { path: path.into(), content: content.into() })
}

/// It decides which address a server on `localhost` binds, and that must be as it is outside.
fn localhost_has_ipv6() -> bool {
    // The rest may be a long list of blocked names.
    let start = std::fs::File::open("/etc/hosts").and_then(|it| io::read_to_string(it.take(4096)));
    start.unwrap_or_default().lines().any(|line| {
        let mut words = line.split('#').next().unwrap_or(line).split_whitespace();
        words.next() == Some("::1") && words.any(|name| name == "localhost")
    })
}
