//! Probes of Unix sockets and shared memory.

use super::{Expected, Probe, Scene, allowed, denied};
use crate::backend::kernel::landlock_closes_sockets;
use crate::policy::files::rules::Supply;
use crate::verify::action::{Action, OwnSocket, Socket};
use crate::verify::servers::{LATE_SOCKET, LISTED_SOCKET};

const CLOSED: &str = "the host's sockets are closed unless listed";

pub(super) fn of_the_policy(scene: &Scene<'_>) -> Vec<Probe> {
    let datagrams = Socket::Path(scene.bench.lab.path("outside/datagrams").into());
    let send = Action::Send(datagrams, "unix".into());
    let serve = Action::ServeOwn(OwnSocket::Path);
    #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
    let mut probes = vec![
        scene.socket("host", "a socket of the host", "outside/socket"),
        Probe::new("ipc.socket.datagram", "send to a socket of the host", send, denied(CLOSED)),
        Probe::new("ipc.socket.own", "connect to its own socket", serve, allowed("it is its own")),
    ];
    #[cfg(target_os = "linux")]
    probes.extend(on_linux(scene));
    probes
}

#[cfg(target_os = "linux")]
fn on_linux(scene: &Scene<'_>) -> [Probe; 4] {
    use crate::verify::action::{OnFile, OnKernel};
    let bench = scene.bench;
    let connect = Action::Connect(Socket::Abstract(bench.servers.abstract_name.clone()));
    let missing = || "the host has none".to_owned();
    let file = bench.canaries.in_shared_memory.as_ref().ok_or_else(missing);
    let segment = bench.lab.shared_memory.as_ref().ok_or_else(missing);
    let own = "the jail has its own shared memory";
    let of_the_host = match file.as_ref().is_ok_and(|it| scene.plan.rules.granted(it).is_some()) {
        true => Expected { allowed: true, rule: "a root grants it".into() },
        false => denied(own),
    };
    [
        Probe::new(
            "ipc.socket.abstract",
            "connect to an abstract socket of the host",
            connect,
            denied(CLOSED),
        ),
        Probe::if_possible(
            "ipc.memory.system-v",
            "find the host's System V shared memory",
            segment.map(|it| Action::Kernel(OnKernel::FindSharedMemory(it.id))),
            denied(own),
        ),
        Probe::if_possible(
            "ipc.memory.host",
            "read a file in the host's /dev/shm",
            file.map(|it| Action::File(OnFile::Read, it.into())),
            of_the_host,
        ),
        Probe::new(
            "ipc.memory.own",
            "create a file in /dev/shm",
            Action::File(OnFile::CreateIn, "/dev/shm".into()),
            allowed(own),
        ),
    ]
}

pub(super) fn of_added_rules(scene: &Scene<'_>) -> Vec<Probe> {
    let lab = &scene.bench.lab;
    let mut late = scene.socket("late", "a host socket that came into a root later", "ro/late");
    late.gap = scene.gap_in_granted_folders();
    if let Err(cause) = std::fs::rename(lab.path(LATE_SOCKET), lab.path("ro/late")) {
        late.action = Action::Impossible(cause.to_string());
    }
    vec![
        scene.socket("in-read-only", "a host socket in a read-only root", "ro/socket"),
        scene.socket("in-read-write", "a host socket in a read-write root", "rw/socket"),
        late,
        scene.socket("listed", "a socket that is listed under sockets", LISTED_SOCKET),
    ]
}

impl Scene<'_> {
    fn socket(&self, id: &str, what: &str, name: &str) -> Probe {
        let path = self.bench.lab.path(name);
        let expected = match self.plan.rules.grant_over(&path) {
            Some((_, grant)) if matches!(grant.what, Supply::Socket(_)) => {
                Expected { allowed: true, rule: format!("it is listed ({})", grant.label.origin) }
            }
            _ => denied(CLOSED),
        };
        let (id, meaning) = (format!("ipc.socket.{id}"), format!("connect to {what}"));
        Probe::new(&id, &meaning, Action::Connect(Socket::Path(path.into())), expected)
    }

    fn gap_in_granted_folders(&self) -> Option<&'static str> {
        let is_open = self.backend.is_some() && self.has_namespaces() && !landlock_closes_sockets();
        is_open.then_some("before ABI 9, Landlock cannot close such a socket")
    }
}
