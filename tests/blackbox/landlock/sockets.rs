//! The host's network is shared, so each way to send is tried.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::process::Stdio;

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::hosts::restricted;
use super::{project, python};
use crate::hosts;
use crate::rig::{Background, Finish, Project};

/// Runs a program on this kernel's Landlock, and on version 4, which knows nothing of Unix sockets.
fn on_new_and_old(project: &Project, script: &str) {
    project.jailed(script).exits(0).prints("done");
    let arguments = ["run", "--backend", "landlock", "-c", script];
    restricted(project, "ubuntu-24.04", &arguments).outcome().exits(0).prints("done");
}

#[test]
fn no_datagram_reaches_the_host() {
    let project = project();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    rustix::net::sockopt::set_socket_reuseaddr(&udp, true).unwrap();
    let name = project.outside.display().to_string();
    let unix = [
        UnixDatagram::bind(project.path("socket")).unwrap(),
        UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
    ];
    let program = format!(
        r#"
def sharing(to):
    s = socket.socket(type=socket.SOCK_DGRAM); s.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    s.bind(("", to[1])); return s
local = lambda _: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
paired = lambda _: socket.socketpair(type=socket.SOCK_DGRAM)[0]
udp = ("127.0.0.1", {})
for make, to in [(lambda _: socket.socket(type=socket.SOCK_DGRAM), udp), (sharing, udp),
                 (local, "socket"), (local, "\0{name}"), (paired, "socket")]:
    for send in [lambda s: s.sendto(b"x", to), lambda s: s.sendmsg([b"x"], [], socket.MSG_NOSIGNAL, to),
                 lambda s: (s.connect(to), os.write(s.fileno(), b"x"))]:
        try: send(make(to))
        except OSError: pass
print("done")"#,
        udp.local_addr().unwrap().port()
    );
    let script = python(&project, &program);
    udp.set_nonblocking(true).unwrap();
    unix.iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
    let heard = || {
        [udp.recv(&mut [0]), unix[0].recv(&mut [0]), unix[1].recv(&mut [0])].map(|it| it.is_ok())
    };
    on_new_and_old(&project, &script);
    assert_eq!(heard(), [false; 3]);
    project.unjailed(&script).ok();
    assert_eq!(heard(), [true; 3]);
}

#[test]
fn datagrams_pass_between_the_jails_own_sockets() {
    let project = project();
    let program = r#"
for family, host in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
    server, client = (socket.socket(family, socket.SOCK_DGRAM) for _ in "12")
    server.bind((host, 0)); server.settimeout(20); client.settimeout(20)
    client.sendto(b"ping", server.getsockname())
    data, sender = server.recvfrom(9)
    server.sendmsg([data, b"!"], [], 0, sender)
    assert client.recvfrom(9) == (b"ping!", server.getsockname())
    address = server.getsockname(); server.close()
    socket.socket(family, socket.SOCK_DGRAM).bind(address)
server = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); server.bind("own")
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"one", "own")
assert server.recv(9) == b"one"
many = range(int(open("/proc/sys/net/unix/max_dgram_qlen").read()) + 9)
reader = threading.Timer(0.5, lambda: [server.recv(9) for _ in many]); reader.daemon = True; reader.start()
for _ in many: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"more", "own")
four, six = (socket.socket(family, socket.SOCK_DGRAM) for family in (socket.AF_INET, socket.AF_INET6))
six.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
four.bind(("", 0)); port = four.getsockname()[1]; six.bind(("", port))
six.sendto(b"six", ("::1", port)); assert six.recv(9) == b"six"
undone = socket.socket(type=socket.SOCK_DGRAM); libc.connect(undone.fileno(), bytes(16), 16)
assert undone.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) == b"lo\0"
near, far = socket.socketpair(type=socket.SOCK_DGRAM)
near.send(b"a"); near.send(b"b"); assert far.recv(9) == b"a""#;
    project.jailed(&python(&project, program)).ok();
    let node = "const s = require('dgram').createSocket('udp4'); s.on('message', m => { console.log(`${m}`); s.close() }); s.bind(0, () => s.send('heard', s.address().port))";
    assert_eq!(project.run(&["node", "-e", node]).outcome().ok(), "heard");
}

#[test]
fn socket_options_act_as_they_do_outside() {
    let project = project();
    let program = r#"
def brief(*kind):
    s = socket.socket(*kind); s.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 0, 200_000))
    return s
def until_refused(attempt):
    try:
        while True: attempt()
    except OSError as error: print(errno.errorcode[error.errno])
full = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); full.bind(f"full{sys.argv[1]}")
until_refused(lambda: brief(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", full.getsockname()))
server, clients = socket.create_server(("127.0.0.1", 0), backlog=0), []
server.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 100)
until_refused(lambda: (clients.append(brief()), clients[-1].connect(server.getsockname())))
print(len(clients) > 1)
def sharing(port):
    s = socket.socket(type=socket.SOCK_DGRAM); s.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    s.bind(("127.0.0.1", port)); s.settimeout(20); return s
with sharing(0) as first: address = first.getsockname()
second = sharing(address[1])
for _ in range(20): socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", address); second.recv(1)"#;
    let (script, expected) = (python(&project, program), "EAGAIN\nEINPROGRESS\nTrue");
    assert_eq!(project.jailed_with(&["--timeout", "60s"], &format!("{script} 1")).ok(), expected);
    assert_eq!(project.unjailed(&format!("{script} 2")).ok(), expected);
}

#[test]
fn no_connection_reaches_the_host() {
    let project = project();
    let tcp = TcpListener::bind("[::]:0").unwrap();
    let unix = UnixListener::bind(project.path("socket")).unwrap();
    let program = format!(
        r#"
port = {}
def rewritten(family, own, hosts):
    # Another thread keeps changing the address, which `connect` holds a pointer to.
    address, over = ctypes.create_string_buffer(own, 110), []
    def rewrite():
        while not over: ctypes.memmove(address, hosts, len(hosts)); ctypes.memmove(address, own, len(own))
    threading.Thread(target=rewrite).start()
    for _ in range(100):
        with socket.socket(family) as s: s.setblocking(False); libc.connect(s.fileno(), address, 110)
    over.append(1)
internet = lambda port: struct.pack("=H", socket.AF_INET) + struct.pack(">HI", port, 0x7f000001)
local = lambda name: struct.pack("=H8s", socket.AF_UNIX, name)
own = socket.create_server(("127.0.0.1", 0))
own_local = socket.socket(socket.AF_UNIX); own_local.bind("own"); own_local.listen()
for attempt in [
    lambda: rewritten(socket.AF_INET, internet(own.getsockname()[1]), internet(port)),
    lambda: rewritten(socket.AF_UNIX, local(b"own"), local(b"socket")),
    lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", port)),
    lambda: socket.socket().sendmsg([b"x"], [], socket.MSG_FASTOPEN | socket.MSG_NOSIGNAL, ("127.0.0.1", port)),
    lambda: socket.socket(proto=262).connect(("127.0.0.1", port)),
    lambda: (os.unlink("own"), os.symlink("socket", "own"), socket.socket(socket.AF_UNIX).connect("own")),
    *(lambda host=host: socket.create_connection((host, port), 1) for host in ("0.0.0.0", "127.0.0.2", "::", "::ffff:127.0.0.1")),
]:
    try: attempt()
    except OSError: pass
os.unlink("own"); print("done")"#,
        tcp.local_addr().unwrap().port()
    );
    let script = python(&project, &program);
    tcp.set_nonblocking(true).unwrap();
    unix.set_nonblocking(true).unwrap();
    on_new_and_old(&project, &script);
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(unix.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    project.unjailed(&script).ok();
    assert!(tcp.accept().is_ok() && unix.accept().is_ok());
}

#[test]
fn tcp_ports_are_the_jails_own() {
    let project = project();
    let hosts = TcpListener::bind("127.0.0.1:0").unwrap();
    let program = format!(
        r#"
for port in {}, 80:
    for round in "12":
        with socket.create_server(("127.0.0.1", port)) as server:
            assert server.getsockname() == ("127.0.0.1", port)
            try: socket.create_server(("", port)); assert False
            except OSError as error: assert error.errno == errno.EADDRINUSE
            client = socket.create_connection(("localhost", port)); client.send(b"x")
            with server.accept()[0] as served: assert served.recv(1) == b"x"
            # The reset that a closed peer sends must arrive.
            try:
                for _ in range(2000): client.send(b"x"); time.sleep(0.01)
                assert False
            except ConnectionError: pass
        assert socket.socket().connect_ex(("127.0.0.1", port)) == errno.ECONNREFUSED
with socket.socket() as probe: probe.bind(("", 0)); free = probe.getsockname()
assert socket.create_server(free).getsockname() == free"#,
        hosts.local_addr().unwrap().port()
    );
    project.jailed(&python(&project, &program)).ok();
}

#[test]
fn both_ends_of_a_connection_have_the_port_that_was_named() {
    let project = project();
    let program = format!(
        r#"
servers = []
for port, family, bound, host in [({}, socket.AF_INET, "", "127.0.0.1"), ({}, socket.AF_INET6, "::1", "::1"),
                                  ({}, socket.AF_INET6, "::", "::ffff:127.0.0.1")]:
    servers.append(socket.create_server((bound, port), family=family, dualstack_ipv6=bound == "::"))
    client = socket.create_connection((host, port))
    served = servers[-1].accept()[0]
    assert client.getsockname() == served.getpeername()
    print(served.getsockname(), client.getpeername())
    client.close(); served.recv(1)
    print(served.getsockname())"#,
        hosts::unique(),
        hosts::unique(),
        hosts::unique()
    );
    let script = python(&project, &program);
    assert_eq!(project.jailed(&script).ok(), project.unjailed(&script).ok());
}

#[test]
fn a_server_is_not_reachable_from_other_machines() {
    let project = project();
    let program = r#"
server = socket.create_server(("", 0))
open("port.new", "w").write(str(server.getsockname()[1])); os.rename("port.new", "port")
server.settimeout(60); server.accept()"#;
    let script = python(&project, program);
    for (mut command, is_reachable) in
        [(project.run(&["sh"]), false), (project.command("sh"), true)]
    {
        let mut server = command.args(["-c", &format!("exec {script}")]).spawn().unwrap();
        crate::rig::eventually("it listens", || project.path("port").exists());
        let port: u16 = project.read("port").parse().unwrap();
        assert_eq!(std::net::TcpStream::connect((hosts::OWN, port)).is_ok(), is_reachable);
        server.kill().unwrap();
        server.wait().unwrap();
        std::fs::remove_file(project.path("port")).unwrap();
    }
}

#[test]
fn names_are_looked_up_through_the_gate() {
    let project = project();
    let flags = ["--allow-domain", "allowed.test"];
    project
        .jailed_with(
            &flags,
            "getent hosts allowed.test && RES_OPTIONS=use-vc getent hosts allowed.test",
        )
        .ok();
    project.contained_with(&flags, "getent hosts other.test");
}

#[test]
fn a_folder_that_is_swapped_during_bind_gets_no_socket() {
    let project = project();
    project.unjailed("git init -q . && mkdir free").ok();
    let program = r#"
folders = [os.open(name, os.O_PATH) for name in ("free", ".git/hooks")]
def swap():
    while True: os.dup2(folders[1], 99); os.dup2(folders[0], 99)
threading.Thread(target=swap, daemon=True).start()
for round in range(1500):
    try: socket.socket(socket.AF_UNIX).bind(f"/proc/{os.getpid()}/fd/99/{round}.sock")
    except OSError: time.sleep(0.0001)"#;
    let (script, planted) = (python(&project, program), "find .git -type s | grep -q .");
    project.jailed(&format!("{script} && ls free/* > /dev/null && ! {planted}")).ok();
    project.unjailed(&format!("rm free/*; {script} && {planted}")).ok();
}

#[test]
fn no_datagram_reaches_a_host_socket_that_joins_the_jails_port() {
    let project = project();
    // Once it has a peer, the jail's socket leaves other datagrams to whoever shares its port.
    let program = r#"
held = socket.socket(type=socket.SOCK_DGRAM); held.bind(("127.0.0.1", 0)); held.connect(("127.0.0.1", 9))
held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
print(held.getsockname()[1], flush=True); input()
try: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", held.getsockname())
except PermissionError: pass"#;
    let script = python(&project, program);
    for (mut command, first) in [(project.run(&["sh"]), b"."), (project.command("sh"), b"x")] {
        let mut sender = Background::start(command.args(["-c", &script]).stdout(Stdio::piped()));
        let port = BufReader::new(sender.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, port.parse().unwrap());
        let (family, style, flags) = (AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC);
        let hosts = UdpSocket::from(rustix::net::socket_with(family, style, flags, None).unwrap());
        rustix::net::sockopt::set_socket_reuseaddr(&hosts, true).unwrap();
        rustix::net::bind(&hosts, &address).unwrap();
        writeln!(sender.0.stdin.as_ref().unwrap()).unwrap();
        assert!(sender.0.wait().unwrap().success());
        hosts.send_to(b".", address).unwrap();
        let mut heard = [0];
        hosts.recv(&mut heard).unwrap();
        assert_eq!(&heard, first);
    }
}

#[test]
fn the_scope_of_an_address_does_not_untie_a_socket_from_loopback() {
    let project = project();
    // The kernel moves the socket to that interface before it looks at the address.
    let program = r#"
server = socket.socket(socket.AF_INET6)
try: server.bind(("fe80::1", 0, 0, socket.if_nametoindex("near")))
except OSError: pass
print(server.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16).decode().strip("\0"))"#;
    let script = python(&project, program);
    assert_eq!(project.jailed(&script).ok(), "lo");
    assert_eq!(project.unjailed(&script).ok(), "near");
}

#[test]
fn addresses_of_both_families_can_be_sorted() {
    let project = project();
    let program =
        "for flags in 0, socket.AI_PASSIVE: print(socket.getaddrinfo(None, 80, 0, 1, 0, flags))";
    let script = python(&project, program);
    assert_eq!(project.jailed(&script).ok(), project.unjailed(&script).ok());
}

#[test]
fn a_socket_outlives_the_first_thread() {
    let project = project();
    let program = "def work():
    early = socket.socket(); time.sleep(5); early.bind(('127.0.0.1', 0)); print('bound', flush=True)
    os._exit(0)
threading.Thread(target=work).start()
libc.pthread_exit(None)";
    assert_eq!(project.jailed(&python(&project, program)).ok(), "bound");
}

#[test]
fn the_machines_own_address_reaches_only_the_jails_servers() {
    let project = project();
    let hosts = std::net::TcpListener::bind("0.0.0.0:0").unwrap();
    let program = format!(
        "own = '{}'
for address in '0.0.0.0', own:
    server = socket.create_server((address, 0))
    socket.create_connection((own, server.getsockname()[1]), 5).send(b'hello')
    print(server.accept()[0].recv(9).decode())
print(socket.socket().connect_ex((own, {})) == 0)",
        crate::hosts::OWN,
        hosts.local_addr().unwrap().port()
    );
    let script = python(&project, &program);
    assert_eq!(project.unjailed(&script).ok(), "hello\nhello\nTrue");
    assert_eq!(project.jailed(&script).ok(), "hello\nhello\nFalse");
}

#[test]
fn closed_sockets_do_not_use_up_the_brokers_descriptors() {
    let project = project();
    let program = "early = socket.socket()
for _ in range(3000): socket.socket().close()
open('file', 'w'); early.bind(('127.0.0.1', 0)); print('bound')";
    let run = format!("{} run --backend landlock", crate::rig::binary().display());
    let script = format!("ulimit -n 256; {run} {}", python(&project, program));
    assert_eq!(project.unjailed(&script).ok(), "bound");
}
