//! Bad input, and the limits on heads, time and connections.

use std::process::Stdio;
use std::time::Duration;

use super::{network, python};
use crate::hosts::{self, Server};
use crate::rig::{Background, Project, eventually};

crate::on_every_backend!(bad_input_gets_a_clear_answer);

fn bad_input_gets_a_clear_answer(project: &Project) {
    let program = r#"
import socket
def answer(request):
    s = socket.create_connection(("127.0.0.1", 61080), timeout=20)
    s.sendall(request)
    return s.makefile("rb")
def get(padding): return b"GET http://allowed.test/ HTTP/1.1\r\nX-Padding: " + b"x" * padding + b"\r\n\r\n"
for request in [
    get(60_000), get(66_000), b"GET / HTTP/1.1\r\n\r\n", b"\x16\3\1 nonsense\r\n\r\n",
    b"CONNECT allowed.test HTTP/1.1\r\n\r\n", b"CONNECT allowed.test%00.other.test:80 HTTP/1.1\r\n\r\n",
    b"GET http://allowed.test@/ HTTP/1.1\r\n\r\n", b"GET ftp://allowed.test/ HTTP/1.1\r\n\r\n",
]:
    print(answer(request).readline().split()[1].decode(), end=" ")
udp_associate, nul_in_name = b"\3\0\1\0\0\0\0\0\0", b"\1\0\3\16allowed.test\0x\0P"
print(*(answer(b"\5\1\0\5" + request).read(4)[3] for request in (udp_associate, nul_in_name)))
"#;
    assert_eq!(
        project.jailed(&python(project, program)).ok(),
        "200 431 400 400 400 400 400 400 7 2"
    );
}

#[test]
fn a_request_ends_when_its_client_has_left() {
    let project = Project::new();
    network(&project, "rules: [{host: api.test, access: ro}]");
    let silent = Server::start(
        "socat -u TCP-LISTEN:$PORT,fork 'SYSTEM:echo $(cat) | cut -c-11 >>$PORT.left'",
    );
    let program = r#"
import socket, struct, sys, time
port = int(sys.argv[1])
proxy = ("127.0.0.1", 61080)
for number, (address, host) in enumerate([(proxy, "allowed.test"), (None, "allowed.test"), (None, "api.test")]):
    for way in "reset", "close":
        s = socket.create_connection(address or (host, port))
        origin = f"http://{host}:{port}" if address else ""
        s.sendall(f"GET {origin}/{way}{number} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode())
        time.sleep(0.3)
        s.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", way == "reset", 0))
        # The kernel forgets a closed socket after this second, and not after a minute.
        s.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)
        s.close()
sys.stdin.read()
"#;
    let script = format!("{} {}", python(&project, program), silent.port);
    let _jail = Background::start(&mut project.run(&["-c", &script]));
    let left = hosts::path(&format!("{}.left", silent.port));
    eventually("the server has seen all six leave", || {
        std::fs::read_to_string(&left).is_ok_and(|lines| lines.matches("GET /").count() == 6)
    });
}

/// One test, since each part has to outlast the 30 seconds that a head may take.
#[test]
fn a_slow_head_is_cut_off_but_an_idle_connection_is_not() {
    let project = Project::new();
    network(&project, "rules: [{host: api.test, access: ro}]");
    let (model, database) =
        (Server::origin("https"), Server::start("socat TCP-LISTEN:$PORT,fork PIPE"));
    let kept = r#"
import http.client, time
client = http.client.HTTPSConnection("api.test")
for pause, path in [(0, "/first"), (32, "/still-kept")]:
    time.sleep(pause)
    client.request("GET", path)
    print(client.getresponse().read())
"#;
    let kept = python(&project, kept);
    let script = format!(
        "curl -sS https://api.test:{}/after/32 &
        {kept} &
        (sleep 32; echo still open) | socat - TCP:allowed.test:{} &
        (printf 'GET http://allowed.test/'; until [ -e cut ]; do printf x; sleep 0.1; done) |
            (timeout 90 socat - TCP:127.0.0.1:61080; [ $? = 124 ] || echo cut; touch cut) &
        wait",
        model.port, database.port
    );
    let outcome = project.jailed(&script);
    outcome.prints("worth the wait").prints("still open").prints("/still-kept").prints("cut\n");
}

#[test]
fn pauses_in_and_between_requests_lose_nothing() {
    let project = Project::new();
    network(&project, "rules: [{host: api.test, methods: [GET, POST]}]");
    let program = r#"
import http.client, socket, ssl, threading, time
def talk(stream, base):
    for parts in [["GET %s/one HT", "TP/1.1\r\nHost: api.test\r", "\n\r\n"],
                  ["POST %s/two HTTP/1.1\r\nHost: api.test\r\nContent-Length: 0\r\n\r\n"],
                  ["G", "ET %s/three HTTP/1.1\r\nHost: api.test\r\n\r\n"]]:
        for part in parts:
            stream.sendall(part.replace("%s", base).encode())
            time.sleep(0.6)
        response = http.client.HTTPResponse(stream)
        response.begin()
        seen.append(response.read().split()[2].decode())
seen, secure = [], ssl.create_default_context().wrap_socket
streams = [(secure(socket.create_connection(("api.test", 443)), server_hostname="api.test"), ""),
           (socket.create_connection(("127.0.0.1", 61080)), "http://api.test")]
threads = [threading.Thread(target=talk, args=pair) for pair in streams]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(*sorted(seen))
"#;
    let outcome = project.jailed(&python(&project, program));
    assert_eq!(outcome.ok(), "/one /one /three /three /two /two", "{outcome:#?}");
}

#[test]
fn the_proxy_sleeps_once_a_rapid_exchange_is_over() {
    let project = Project::new();
    let script = "curl -fsS 'http://allowed.test/small?[1-300]' && touch done && exec sleep 600";
    let mut launcher = project.run(&["-c", script]).stdout(Stdio::null()).spawn().unwrap();
    eventually("the requests are answered", || project.path("done").exists());
    let busy_ticks = || {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", launcher.id())).unwrap();
        status.split(' ').skip(13).take(2).collect::<Vec<_>>().join(" ")
    };
    eventually("the launcher uses no processor time", || {
        let before = busy_ticks();
        std::thread::sleep(Duration::from_millis(300));
        busy_ticks() == before
    });
    launcher.kill().and_then(|()| launcher.wait()).unwrap();
}

#[test]
fn connections_past_the_limit_wait_their_turn() {
    let project = Project::new();
    let program = r#"
import resource, select, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (5000, 5000))
def tunnel():
    s = socket.create_connection(("127.0.0.1", 61080))
    s.sendall(b"CONNECT allowed.test:80 HTTP/1.1\r\n\r\n")
    return s
def answered(s, milliseconds):
    waiting = select.poll()
    waiting.register(s, select.POLLIN)
    return bool(waiting.poll(milliseconds)) and b" 200 " in s.recv(99)
held = []
for _ in range(4096):
    held.append(tunnel())
    assert answered(held[-1], 20_000)
extra = tunnel()
print(answered(extra, 300))
held.pop().close()
print(answered(extra, 20_000))
"#;
    let mut launcher = project.command("prlimit");
    launcher.arg("--nofile=1024:").arg(crate::rig::binary()).args([
        "run",
        "-c",
        &python(&project, program),
    ]);
    assert_eq!(crate::rig::Finish::outcome(&mut launcher).ok(), "False\nTrue");
}
