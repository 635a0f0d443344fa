//! Programs that know nothing of proxies: sockets and lookups behave as they do outside.

use super::{TUNNELS, network, python};
use crate::hosts::{self, PUBLIC, Server};
use crate::rig::{Project, eventually};

crate::on_every_backend!(
    sockets_connect_in_every_style,
    failures_have_their_usual_errors,
    no_udp_leaves,
    a_half_close_is_passed_on,
    the_server_may_speak_first,
    a_reset_is_not_mistaken_for_the_end,
    the_last_bytes_are_delivered_after_the_command_exits,
    the_last_bytes_of_an_upgraded_connection_are_delivered,
);
crate::on_namespace_backends!(
    a_slow_connection_does_not_block_its_thread,
    lookups_work_for_allowed_names,
    a_lookup_fails_as_it_does_outside,
);

fn sockets_connect_in_every_style(project: &Project) {
    let program = r#"
import asyncio, socket, threading
REQUEST = b"GET /small HTTP/1.0\r\n\r\n"
def fetch(family, host="allowed.test", timeout=None, bind=None):
    with socket.socket(family) as s:
        s.settimeout(timeout)
        if bind: s.bind(bind)
        s.connect((host, 80))
        s.getpeername()
        s.sendall(REQUEST)
        print(s.makefile().read().split()[-1])
async def one():
    reader, writer = await asyncio.open_connection("allowed.test", 80)
    writer.write(REQUEST)
    return (await reader.read()).endswith(b"ok\n")
async def many():
    print(sum(await asyncio.gather(*(one() for _ in range(300)))))
fetch(socket.AF_INET)
fetch(socket.AF_INET, "nas.home.arpa", timeout=20)
fetch(socket.AF_INET, bind=("0.0.0.0", 0))
fetch(socket.AF_INET6, "v6.test")
fetch(socket.AF_INET6, "::ffff:203.0.113.10")
thread = threading.Thread(target=fetch, args=[socket.AF_INET]); thread.start(); thread.join()
asyncio.run(many())
"#;
    assert_eq!(project.jailed(&python(project, program)).ok(), "ok\n".repeat(6) + "300");
}

fn failures_have_their_usual_errors(project: &Project) {
    network(project, "allowed_domains: ['allowed.test:9', missing.test]");
    let program = r#"
import errno, socket
s = socket.socket()
for target in ("allowed.test", 9), ("allowed.test", 80), ("203.0.113.10", 80), ("127.0.0.1", 9):
    print(errno.errorcode[s.connect_ex(target)])
for name in "missing.test", "other.test":
    try: socket.getaddrinfo(name, 80)
    except socket.gaierror as error: print(error.errno == socket.EAI_NONAME)
"#;
    let errors = "ECONNREFUSED\nEACCES\nEACCES\nECONNREFUSED\nTrue\nTrue";
    assert_eq!(project.jailed(&python(project, program)).ok(), errors);
}

fn a_slow_connection_does_not_block_its_thread(project: &Project) {
    // Nothing has this address, so connecting takes seconds and then fails.
    let program = r#"
import errno, select, signal, socket
s = socket.socket()
s.setblocking(False)
print(errno.errorcode[s.connect_ex(("203.0.113.98", 80))])
print(errno.errorcode[s.connect_ex(("203.0.113.98", 80))], select.select([], [s], [], 0)[1])
again = socket.socket()
again.setblocking(False)
again.connect_ex(("203.0.113.98", 80))
def interrupt(*_): raise InterruptedError
signal.signal(signal.SIGALRM, interrupt)
signal.setitimer(signal.ITIMER_REAL, 0.05)
try: socket.socket().connect(("203.0.113.98", 80))
except InterruptedError: print("interrupted")
select.select([], [s], [], 25)
print(s.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) != 0)
# As Ruby asks.
select.select([], [again], [], 25)
print(errno.errorcode[again.connect_ex(("203.0.113.98", 80))])
"#;
    let seen = project.jailed(&python(project, program));
    assert_eq!(seen.ok(), "EINPROGRESS\nEINPROGRESS []\ninterrupted\nTrue\nEHOSTUNREACH");
}

fn lookups_work_for_allowed_names(project: &Project) {
    network(project, "allowed_domains: [allowed.test]");
    project.jailed("getent ahostsv4 allowed.test && getent hosts localhost \"$(hostname)\"").ok();
    project.jailed("RES_OPTIONS=use-vc getent hosts allowed.test").ok();
    let reverse = "getent hosts $(getent hosts x.allowed.test | cut -d' ' -f1)";
    project.jailed(reverse).prints("x.allowed.test");
    // As libraries that pin the address they looked up do.
    let pinned =
        "curl -fsS $flags http://$(getent ahostsv4 allowed.test | awk '{print $1; exit}')/";
    for lane in TUNNELS.iter().chain(&[""]) {
        project.jailed(&pinned.replace("$flags", lane)).prints("GET allowed.test");
    }
    // As musl asks: with no `connect`.
    let program = r#"
import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.settimeout(20)
server = open("/etc/resolv.conf").read().split()[1]
for name, kind, word in ("_kerberos._tcp.allowed.test", 33, b"kdc"), ("allowed.test", 16, b"a test record"):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    s.sendto(b"id\1\0\0\1\0\0\0\0\0\0" + labels + bytes([0, 0, kind, 0, 1]), (server, 53))
    assert word in s.recv(512)
"#;
    project.jailed(&python(project, program)).ok();
    network(project, "allowed_domains: [other.test]");
    project.contained(&python(project, program));
}

fn a_lookup_fails_as_it_does_outside(project: &Project) {
    let program = r#"
import socket
for name in "missing.test", "unanswered.test":
    try: socket.getaddrinfo(name, 80)
    except socket.gaierror as error: print(error.errno == socket.EAI_AGAIN)
"#;
    let program = python(project, program);
    assert_eq!(project.unjailed(&program).ok(), "False\nTrue");
    assert_eq!(project.jailed(&program).ok(), "False\nTrue");
}

fn no_udp_leaves(project: &Project) {
    let program = r#"
import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.settimeout(5)
s.sendto(b"id\1\0\0\1\0\0\0\0\0\0\7allowed\4test\0\0\1\0\1", ("203.0.113.53", 53))
s.recv(512)
"#;
    project.contained(&python(project, program)).says("unreachable");
}

/// socat's ways to the port: direct, CONNECT, and direct by address.
fn socat_routes(port: u16) -> [String; 3] {
    let proxy = format!("PROXY:127.0.0.1:allowed.test:{port},proxyport=61080");
    [format!("TCP:allowed.test:{port}"), proxy, format!("TCP:{PUBLIC}:{port}")]
}

fn a_half_close_is_passed_on(project: &Project) {
    let server = Server::start("socat -t30 TCP-LISTEN:$PORT,fork EXEC:sha256sum");
    let sum = project.unjailed("head -c 20M /dev/urandom >data; (echo; cat data) | sha256sum");
    for route in socat_routes(server.port) {
        assert_eq!(
            project.jailed(&format!("(echo; cat data) | socat -t30 - {route}")).ok(),
            sum.ok()
        );
    }
}

fn the_server_may_speak_first(project: &Project) {
    let server = Server::start("socat TCP-LISTEN:$PORT,fork 'EXEC:echo welcome'");
    for route in socat_routes(server.port) {
        assert_eq!(project.jailed(&format!("socat -u {route} -")).ok(), "welcome");
    }
}

fn a_reset_is_not_mistaken_for_the_end(project: &Project) {
    let server = Server::start(
        r#"python3 -c '
import os, socket, struct
listener = socket.create_server(("", int(os.environ["PORT"])))
while True:
    with listener.accept()[0] as client:
        client.recv(9)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
'"#,
    );
    for lane in TUNNELS {
        let script =
            format!("all_proxy=$http_proxy curl -sS {lane} gopher://allowed.test:{}", server.port);
        project.jailed(&script).says("reset");
    }
}

fn the_last_bytes_are_delivered_after_the_command_exits(project: &Project) {
    // HTTP is read request by request, and anything else is passed on as it comes.
    let head = "POST / HTTP/1.1\r\nhost: allowed.test:$port\r\ncontent-length: 6000000\r\n\r\n";
    for head in ["", head] {
        // The reader stalls, so that the command ends with bytes still in the proxy.
        let count = "(head -c 1000000; sleep 0.7; cat) | tr -cd Z | wc -c >>$PORT.count";
        let server =
            Server::start(&format!("socat -t 60 -u TCP-LISTEN:$PORT,fork 'SYSTEM:{count}'"));
        let write = format!(
            "port={}; (printf \"{head}\"; head -c 6000000 /dev/zero | tr '\\0' Z) >/dev/tcp/allowed.test/$port",
            server.port
        );
        project.write("write.sh", write);
        project.jailed("bash write.sh").ok();
        let counts = hosts::path(&format!("{}.count", server.port));
        eventually("every byte arrives", || {
            std::fs::read_to_string(&counts).is_ok_and(|c| c.contains("6000000"))
        });
    }
}

fn the_last_bytes_of_an_upgraded_connection_are_delivered(project: &Project) {
    let server = Server::start(
        r#"python3 -c '
import os, socket
listener = socket.create_server(("", int(os.environ["PORT"])))
while True:
    with listener.accept()[0] as client:
        if client.recv(9999):
            client.send(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
            os.write(1, b"got %d\n" % len(client.makefile("rb").read()))
'"#,
    );
    let program = r#"
import os, socket, sys
s = socket.create_connection(("allowed.test", int(sys.argv[1])))
s.send(b"GET / HTTP/1.1\r\nHost: allowed.test\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
s.recv(9999); s.sendall(bytes(3_000_000)); os._exit(0)
"#;
    let script = format!("{} {}", python(project, program), server.port);
    (0..6).for_each(|_| _ = project.jailed(&script).ok());
    let counts = || hosts::logged(&format!("{}.log", server.port), "got");
    eventually("every connection has ended", || counts().len() == 6);
    assert_eq!(counts(), ["got 3000000"; 6]);
}

crate::on_every_backend!(protocols_that_begin_as_http_pass);

/// As BuildKit and Go's `net/rpc` begin.
fn protocols_that_begin_as_http_pass(project: &Project) {
    let server = crate::hosts::Server::start(
        r#"python3 -c '
import os, socket
server = socket.create_server(("", int(os.environ["PORT"])))
while True:
    with server.accept()[0] as client:
        head = client.recv(999).lower()
        if b"upgrade: h2c" in head or head.startswith(b"connect /"):
            client.send(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
            client.send(client.recv(99))'"#,
    );
    network(project, "allowed_domains: [allowed.test]");
    let program = format!(
        r#"import socket
upgrade = b"POST /grpc HTTP/1.1\r\nHost: allowed.test\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n"
for head in upgrade, b"CONNECT /_goRPC_ HTTP/1.0\n\n":
    with socket.create_connection(("allowed.test", {}), 20) as stream:
        stream.send(head); status = stream.recv(999).split()[1]
        stream.send(b"raw"); print(status.decode(), stream.recv(99).decode())"#,
        server.port
    );
    assert_eq!(project.jailed(&python(project, &program)).ok(), "101 raw\n101 raw");
    let optional = "curl -fsS --noproxy '*' --http2 http://allowed.test/upgrade-headers";
    assert_eq!(project.jailed(optional).ok(), "[]");
}

crate::on_namespace_backends!(a_dual_stack_socket_reaches_the_resolver);

/// As the JVM's are.
fn a_dual_stack_socket_reaches_the_resolver(project: &Project) {
    let program = r#"import socket
query = b"\0\7\1\0\0\1\0\0\0\0\0\0\7allowed\4test\0\0\1\0\1"
for kind, head in (socket.SOCK_DGRAM, b""), (socket.SOCK_STREAM, bytes([0, len(query)])):
    with socket.socket(socket.AF_INET6, kind) as stream:
        stream.settimeout(20); stream.connect(("::ffff:127.0.0.53", 53)); stream.send(head + query)
        print(b"allowed" in stream.recv(999))"#;
    assert_eq!(project.jailed(&python(project, program)).ok(), "True\nTrue");
}

crate::on_every_backend!(
    a_servers_close_and_reset_reach_a_client_that_only_reads,
    wget_may_have_a_password_in_its_url
);

fn a_servers_close_and_reset_reach_a_client_that_only_reads(project: &Project) {
    let web = crate::hosts::Server::start("exec python3 -m http.server $PORT -d www");
    let resets = crate::hosts::Server::start(
        r#"python3 -c '
import os, socket, struct, time
listener = socket.create_server(("", int(os.environ["PORT"])))
while True:
    with listener.accept()[0] as client:
        time.sleep(0.3); client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))'"#,
    );
    let program = format!(
        r#"import socket
stream = socket.create_connection(("allowed.test", {}), 20)
stream.send(b"GET / HTTP/1.1\r\nHost: allowed.test\r\n\r\n"); print(stream.makefile("rb").read().split()[1].decode())
try: socket.create_connection(("allowed.test", {}), 20).recv(1)
except ConnectionResetError: print("reset")"#,
        web.port, resets.port
    );
    assert_eq!(project.jailed(&python(project, &program)).ok(), "200\nreset");
}

fn wget_may_have_a_password_in_its_url(project: &Project) {
    network(project, "allowed_domains: [allowed.test]");
    project
        .jailed("wget -qO- http://me:hunter2@allowed.test/page")
        .prints("GET allowed.test /page");
    let refused = project.contained("wget -qO- http://allowed.test:hunter2@other.test/");
    assert!(!refused.says("other.test").stderr.contains("hunter2"));
}
