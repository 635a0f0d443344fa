//! The canary servers, on the host's loopback and in the harness's folder.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::time::Duration;

use rustix::net::RecvFlags;

use super::ORIGIN;
use super::action::CANARY;
use super::lab::Lab;
use crate::policy::network::{Access, HostPattern, Method, RequestPattern, Rule};
use crate::policy::{Policy, Sourced};
use crate::process::readable;

/// No resolver has names under `.invalid`, and the harness's jails ask none.
pub(super) const ALLOWED: &str = "allowed.vis-jail.invalid";
pub(super) const DENIED: &str = "denied.vis-jail.invalid";
pub(super) const UNLISTED: &str = "unlisted.vis-jail.invalid";

pub(super) const LISTED_SOCKET: &str = "listed-socket";
/// It is moved into a root while the second jail runs.
pub(super) const LATE_SOCKET: &str = "late-socket";
const SOCKETS: [&str; 5] = ["outside/socket", "ro/socket", "rw/socket", LISTED_SOCKET, LATE_SOCKET];

pub(super) struct Servers {
    /// A port that no rule of the harness opens.
    pub closed: u16,
    /// The same on `::1`, if the host has that.
    pub closed_on_ipv6: Option<SocketAddr>,
    /// The second jail has these two in `host_ports`, and a rule for the second.
    pub open: u16,
    pub ruled: u16,
    pub udp: SocketAddr,
    #[cfg(target_os = "linux")]
    pub abstract_name: String,
    datagrams: [OwnedFd; 2],
    /// Closing it stops the thread.
    _stop: PipeWriter,
}

impl Servers {
    pub(super) fn start(lab: &Lab) -> io::Result<Self> {
        let mut listeners: Vec<OwnedFd> = Vec::new();
        let mut listen = |address: SocketAddr| {
            let listener = TcpListener::bind(address)?;
            listener.local_addr().inspect(|_| listeners.push(listener.into()))
        };
        let mut port = || listen((Ipv4Addr::LOCALHOST, 0).into()).map(|address| address.port());
        let (closed, open, ruled) = (port()?, port()?, port()?);
        let closed_on_ipv6 = listen((Ipv6Addr::LOCALHOST, 0).into()).ok();
        for name in SOCKETS {
            listeners.push(UnixListener::bind(lab.path(name))?.into());
        }
        #[cfg(target_os = "linux")]
        let abstract_name = {
            use std::os::linux::net::SocketAddrExt;
            let name = crate::state::unique_name("vis-jail-verify");
            let address = std::os::unix::net::SocketAddr::from_abstract_name(&name)?;
            listeners.push(UnixListener::bind_addr(&address)?.into());
            name
        };
        let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let unix = UnixDatagram::bind(lab.path("outside/datagrams"))?;

        listeners.iter().try_for_each(|listener| rustix::io::ioctl_fionbio(listener, true))?;
        let (stopped, stop) = io::pipe()?;
        std::thread::Builder::new().spawn(move || serve(&listeners, &stopped))?;
        Ok(Self {
            closed,
            closed_on_ipv6,
            open,
            ruled,
            udp: udp.local_addr()?,
            #[cfg(target_os = "linux")]
            abstract_name,
            datagrams: [udp.into(), unix.into()],
            _stop: stop,
        })
    }

    /// The marks that have arrived since it was last called.
    pub(super) fn take_datagrams(&self) -> Vec<String> {
        let receive = |socket: &OwnedFd| {
            let mut mark = [0; 64];
            let (length, _) = rustix::net::recv(socket, &mut mark, RecvFlags::DONTWAIT).ok()?;
            Some(String::from_utf8_lossy(&mark[..length]).into_owned())
        };
        self.datagrams.iter().flat_map(|it| std::iter::from_fn(move || receive(it))).collect()
    }

    pub(super) fn add_rules(&self, policy: &mut Policy, lab: &Lab) {
        policy.files.sockets.push(Sourced::new(lab.path(LISTED_SOCKET), ORIGIN));
        let network = &mut policy.network;
        let hosts = |text: &str| HostPattern::parse(text).expect("the harness wrote it");
        network.host_ports.extend([self.open, self.ruled].map(|it| Sourced::new(it, ORIGIN)));
        network.denied_domains.push(Sourced::new(hosts(DENIED), ORIGIN));
        if let Some(allowed) = &mut network.allowed_domains {
            allowed.push(Sourced::new(hosts(ALLOWED), ORIGIN));
        }
        let posts = Method::parse("POST").and_then(|it| RequestPattern::new(it, Some("/open/*")));
        let mut rule = Rule::new(hosts(&format!("127.0.0.1:{}", self.ruled)));
        (rule.access, rule.allow) = (Some(Access::ReadOnly), Some(posts.into_iter().collect()));
        network.rules.push(Sourced::new(rule, ORIGIN));
    }
}

fn serve(listeners: &[OwnedFd], stopped: &PipeReader) {
    let sources = listeners.iter().map(AsFd::as_fd).chain([stopped.as_fd()]);
    let sources: Vec<_> = sources.map(Some).collect();
    while let Ok([ready @ .., false]) = readable(&sources, None).as_deref() {
        let waiting = listeners.iter().zip(ready).filter(|(_, ready)| **ready);
        for client in waiting.flat_map(|(listener, _)| rustix::net::accept(listener)) {
            // The proxy may open a connection that it never uses.
            let _ = std::thread::Builder::new().spawn(move || answer(&client.into()));
        }
    }
}

/// Answers any request's head with a canary. Only the calls of any stream are used on `client`.
fn answer(mut client: &UnixStream) -> io::Result<()> {
    client.set_nonblocking(false)?;
    client.set_read_timeout(Some(Duration::from_secs(10)))?;
    let head = BufReader::new(client.take(4096)).lines().map_while(Result::ok);
    head.take_while(|line| !line.is_empty()).for_each(drop);
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}", CANARY.len());
    client.write_all(format!("{head}\r\n\r\n{CANARY}").as_bytes())
}
