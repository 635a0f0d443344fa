//! Decrypted hosts work as they do outside, and only they are decrypted.

use super::{TUNNELS, network, python};
use crate::hosts::{self, Server};
use crate::rig::{Background, Finish, Project, eventually};

crate::on_every_backend!(
    only_ruled_hosts_are_decrypted,
    certificates_pass_strict_checks,
    http2_is_held_to_the_rules,
    bytes_that_are_not_http_are_refused,
    events_arrive_as_they_are_sent,
    large_bodies_arrive_whole,
    expect_and_trailers_pass_through,
    upstream_connections_are_reused,
    a_server_that_retires_its_connections_loses_no_request,
    an_answer_that_comes_before_the_request_ends_arrives,
    a_refused_upload_gets_its_answer,
    a_websocket_needs_leave_for_its_get_too,
    stalled_streams_do_not_stop_the_others,
    a_kept_connection_does_not_hold_a_server_with_one_thread,
    streams_share_a_failed_connection,
    the_launchers_own_roots_count,
    a_planted_jdk_has_no_file_replaced,
    localhost_is_inspected_under_its_name,
    a_ca_file_that_the_jail_can_write_is_not_trusted_upstream,
);

const RULED: &str = "rules: [{host: api.test, methods: [GET, POST]}]";

fn localhost_is_inspected_under_its_name(project: &Project) {
    let (_server, port) = super::local_tls_server(project);
    let get = format!("curl -fsS https://localhost:{port}/");
    network(project, &format!("host_ports: [{port}], rules: [{{host: localhost, access: ro}}]"));
    project.jailed(&get).prints("got ").ok();
    project.jailed(&format!("{get} --resolve 'localhost:{port}:[::1],127.0.0.1'")).prints("got ");
    project
        .jailed(&format!("printf '\\0\\n' | socat - TCP:localhost:{port}; false"))
        .says("the port that serves HTTP");
    project.jailed(&format!("curl -sd x https://localhost:{port}/")).prints("vis-jail: refused");
}

fn a_planted_jdk_has_no_file_replaced(project: &Project) {
    network(project, RULED);
    project.write("source", "text");
    project.write_program("venv/bin/java", "#!/bin/sh\n");
    project
        .unjailed("mkdir -p venv/lib/security; ln -s ../../../source venv/lib/security/cacerts")
        .ok();
    let path = format!("{}:/usr/bin:/bin", project.path("venv/bin").display());
    assert_eq!(
        project.run(&["head", "-c", "4", "source"]).env("PATH", path).outcome().ok(),
        "text"
    );
}

#[test]
fn a_client_that_waits_for_a_greeting_is_told_why_none_comes() {
    let project = Project::new();
    network(&project, RULED);
    let waits = "import socket; socket.create_connection(('api.test', 8080)).recv(1); exit(1)";
    project.jailed(&python(&project, waits)).says("exclude_domains");
}

#[test]
fn an_upgraded_upload_reaches_a_slow_server_that_has_finished_writing() {
    let project = Project::new();
    let server = hosts::Server::start(
        r#"python3 -c '
import os, socket, time
server = socket.create_server(("", int(os.environ["PORT"])))
server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
while True:
    with server.accept()[0] as client:
        if client.recv(999):
            client.send(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: raw\r\n\r\n")
            client.shutdown(socket.SHUT_WR); time.sleep(7)
            print("received", len(client.makefile("rb").read()), flush=True)'"#,
    );
    let program = format!(
        r#"import socket, time
stream = socket.create_connection(("allowed.test", {}))
stream.send(b"GET / HTTP/1.1\r\nHost: allowed.test\r\nConnection: Upgrade\r\nUpgrade: raw\r\n\r\n")
stream.makefile("rb").read(); sent = 0
# Until the proxy has stopped writing on, and its socket still takes more.
def unread(): return any(f[1].endswith(":%04X" % stream.getpeername()[1]) and f[2].endswith(":%04X" % stream.getsockname()[1]) and int(f[4][9:], 16) for f in map(str.split, open("/proc/net/tcp")))
while not (unread() and (time.sleep(0.1) or unread())): sent += stream.send(bytes(16384)); time.sleep(0.001)
stream.close(); print(sent); time.sleep(8)"#,
        server.port
    );
    let sent = project.jailed(&python(&project, &program));
    assert_eq!(
        hosts::logged(&format!("{}.log", server.port), "received"),
        [format!("received {}", sent.ok())]
    );
}

fn only_ruled_hosts_are_decrypted(project: &Project) {
    network(project, "rules: [{host: api.test, access: ro}], exclude_domains: [pinned.api.test]");
    let issuer = |host| project.jailed(&format!("curl -sv https://{host}/ 2>&1 | grep issuer:"));
    issuer("api.test").prints("vis-jail CA");
    issuer("allowed.test").prints("vis-jail test ca");
    issuer("pinned.api.test").prints("vis-jail test ca");
    project.jailed("curl -fsS -d x https://pinned.api.test/").prints("POST");
    project.jailed("! grep -rl 'PRIVATE KEY' \"$SSL_CERT_FILE\" /run").ok();

    network(project, "rules: [{host: api.test, access: ro}], exclude_domains: [api.test]");
    project.run(&["true"]).outcome().exits(2).says("exclude_domains");
}

fn certificates_pass_strict_checks(project: &Project) {
    network(project, "rules: [{host: '*', access: ro}], allowed_domains: [test, 203.0.113.10]");
    let program = r#"
import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
for host in "api.test", "a" * 63 + ".api.test", "203.0.113.10":
    print(urllib.request.urlopen(f"https://{host}/small", context=context).status)
"#;
    assert_eq!(project.jailed(&python(project, program)).ok(), "200\n200\n200");
}

fn http2_is_held_to_the_rules(project: &Project) {
    network(project, RULED);
    for lane in TUNNELS {
        let curl =
            |rest: &str| project.jailed(&format!("curl -sS {lane} -w %{{http_version}} {rest}"));
        assert_eq!(curl("https://api.test/protocol").ok(), "HTTP/2.0\n2");
        assert_eq!(curl("--http1.1 https://api.test/protocol").ok(), "HTTP/1.1\n1.1");
        curl("-X PUT https://api.test/").prints("does not permit this PUT");
        project
            .jailed(&format!("(sleep 0.2; echo late) | curl -sS {lane} -T - https://api.test/x"))
            .exits(0)
            .prints("does not permit this PUT");
        curl("-H 'Host: other.test' https://api.test/").prints("names another host");
    }
    // This port speaks only HTTP/1.1.
    project
        .jailed("curl -sS -H 'Cookie: a=1' -H 'Cookie: b=2' https://api.test:8443/cookie")
        .prints("a=1; b=2");
    let framing = "curl -sS https://api.test:8443/framing";
    assert_eq!(
        project.jailed(&format!("{framing}; echo query | {framing} -X GET -T -")).ok(),
        "[]\n[chunked]"
    );
    let parallel = "curl -sS -Z 'https://api.test/connection?[1-60]' | sort | uniq -c";
    assert!(project.jailed(parallel).ok().trim().starts_with("60 "));
}

fn bytes_that_are_not_http_are_refused(project: &Project) {
    network(project, RULED);
    let tls = "OPENSSL-LISTEN:$PORT,fork,cert=origin.pem,key=origin.key,verify=0";
    for (listen, kind) in [("TCP-LISTEN:$PORT,fork", "TCP"), (tls, "OPENSSL")] {
        let echo = Server::start(&format!("socat {listen} PIPE"));
        let script =
            format!("echo SSH-2.0-x | socat -t20 - {kind}:api.test:{} | grep SSH", echo.port);
        project.contained(&script).says("not HTTP");
    }
}

fn events_arrive_as_they_are_sent(project: &Project) {
    network(project, RULED);
    for (scheme, flag) in [("https", "--http2"), ("https", "--http1.1"), ("http", "")] {
        let server = Server::origin(scheme);
        let origin = format!("{scheme}://api.test:{}", server.port);
        let script =
            format!("curl -sSN {flag} {origin}/events | (read -r _; curl -sS {origin}/seen; cat)");
        project.jailed(&script).prints("data: second");
        assert_eq!(
            project.jailed(&format!("curl -sS {flag} {origin}/until-close")).ok(),
            "all of it"
        );
        assert!(!project.jailed(&format!("curl -sS {flag} {origin}/cut-off")).status.success());
    }
}

fn large_bodies_arrive_whole(project: &Project) {
    network(project, RULED);
    let (server, name) = (Server::origin("https"), format!("large{}", hosts::unique()));
    let served = hosts::path("www").join(&name);
    let sum = project
        .unjailed(&format!("head -c 9M /dev/urandom | tee data {} | sha256sum", served.display()));
    let sum = &sum.ok()[..64];
    for how in [
        "https://api.test",
        "--http1.1 https://api.test",
        "http://api.test",
        "https://allowed.test",
    ] {
        project.jailed(&format!("curl -sS {how}/files/{name} | sha256sum")).prints(sum);
    }
    for how in
        ["--data-binary @data", "--http1.1 --data-binary @data", "--http1.1 -X POST -T - <data"]
    {
        project
            .jailed(&format!("curl -sS {how} https://api.test:{}/sha256", server.port))
            .prints(sum);
    }
}

fn expect_and_trailers_pass_through(project: &Project) {
    network(project, RULED);
    let server = Server::origin("https");
    let curl = |flags: &str, page: &str| {
        project
            .jailed(&format!("curl -sSi --http1.1 {flags} https://api.test:{}/{page}", server.port))
    };
    let expecting =
        "-H 'Expect: 100-continue' --expect100-timeout 20 -d hello -w sent:%{size_upload}";
    curl(expecting, "sha256").prints("100 Continue").prints("sent:5");
    curl(expecting, "too-large").prints("413").prints("sent:0");
    curl("-H 'TE: trailers' --raw", "trailers").prints("X-Sum: 42");
}

fn upstream_connections_are_reused(project: &Project) {
    network(project, RULED);
    for how in ["https://api.test", "--http1.1 https://api.test", "http://allowed.test"] {
        let twice =
            format!("for _ in 1 2; do curl -sS {how}/connection; sleep 0.2; done | uniq | wc -l");
        assert_eq!(project.jailed(&twice).ok(), "1", "{how}");
    }
    let server = Server::origin("http");
    let closing = format!("curl -fsS 'http://api.test:{}/then-close?' | wc -l", server.port);
    assert_eq!(project.jailed(&closing.replace("?'", "#[1-50]'")).ok(), "50");
}

fn a_server_that_retires_its_connections_loses_no_request(project: &Project) {
    network(project, RULED);
    for how in ["-Z --parallel-max 10", "-d x", "--http1.1 -d x"] {
        let script =
            format!("curl -s {how} 'https://brief.api.test/[1-200]' | grep -c brief.api.test/");
        assert_eq!(project.jailed(&script).ok(), "200", "{how}");
    }
}

fn an_answer_that_comes_before_the_request_ends_arrives(project: &Project) {
    network(project, RULED);
    // curl has sent the head, and waits for its stdin, while the server answers.
    let slow = "(sleep 0.3; echo x) | curl -sS --http2 -X POST -T - https://api.test/early";
    project.jailed(slow).prints("POST api.test /early").exits(0);
}

fn a_refused_upload_gets_its_answer(project: &Project) {
    network(project, RULED);
    // urllib reads nothing until it has written everything.
    let program = r#"
import urllib.request as web
for scheme in "http", "https":
    try: web.urlopen(web.Request(f"{scheme}://api.test/", bytes(20_000_000), method="PUT"))
    except web.HTTPError as error: print(error.code)
"#;
    assert_eq!(project.jailed(&python(project, program)).ok(), "403\n403");
}

fn a_websocket_needs_leave_for_its_get_too(project: &Project) {
    network(project, "rules: [{host: api.test, methods: [POST]}]");
    let upgrade = "curl -fsS -H 'Connection: Upgrade' -H 'Upgrade: websocket' http://api.test/";
    project.contained(upgrade).says("opens with a GET");
}

fn stalled_streams_do_not_stop_the_others(project: &Project) {
    network(project, RULED);
    let name = format!("large{}", hosts::unique());
    std::fs::write(hosts::path("www").join(&name), vec![0; 3 << 20]).unwrap();
    let program = r#"
const session = require("http2").connect("https://api.test");
const get = () => session.request({ ":path": process.argv[1] });
session.on("connect", () => session.setLocalWindowSize(1 << 30));
for (let stalled = 0; stalled < 10; stalled++) get().pause();
setTimeout(() => get().on("end", () => process.exit(0)).resume(), 1000);"#;
    project
        .run(&["--timeout", "60s", "node", "-e", program, &format!("/files/{name}")])
        .outcome()
        .ok();
}

fn streams_share_a_failed_connection(project: &Project) {
    network(project, RULED);
    let server = Server::start("socat TCP-LISTEN:$PORT,fork 'SYSTEM:echo >>$PORT.dials; sleep 1'");
    let fetch = format!("curl -sZ 'https://api.test:{}/[1-20]' | grep -c vis-jail", server.port);
    assert_eq!(project.jailed(&fetch).ok(), "20");
    let dials = std::fs::read(hosts::path(&format!("{}.dials", server.port))).unwrap();
    assert!(dials.len() < 10, "{dials:?}");
}

fn a_kept_connection_does_not_hold_a_server_with_one_thread(project: &Project) {
    let server = Server::start(
        r#"python3 -c '
import http.server, os, socketserver
http.server.SimpleHTTPRequestHandler.protocol_version = "HTTP/1.1"
socketserver.TCPServer(("", int(os.environ["PORT"])), http.server.SimpleHTTPRequestHandler).serve_forever()'"#,
    );
    let get = format!("curl -fsSm 20 http://allowed.test:{}/ca.pem -o /dev/null", server.port);
    let lanes = ["", "--noproxy '*'", "--proxytunnel", ""].map(|lane| format!("{get} {lane}"));
    let script = lanes.join(" && ") + " && touch fetched && read -r _";
    let _jail = Background::start(&mut project.run(&["-c", &script]));
    eventually("every lane has fetched", || project.path("fetched").exists());
    project.unjailed(&get).ok();
}

/// Fetches from the self-signed host, with the launcher trusting the certificates in `file`.
fn fetch_trusting(project: &Project, file: &str) -> crate::rig::Outcome {
    let read = |name| std::fs::read_to_string(hosts::path(name)).unwrap();
    let file = project.write(file, read("untrusted.key") + &read("untrusted.pem"));
    let script = "! grep PRIVATE \"$SSL_CERT_FILE\" && curl -sS https://untrusted.test/";
    project.run(&["-c", script]).env("NODE_EXTRA_CA_CERTS", file).outcome()
}

fn the_launchers_own_roots_count(project: &Project) {
    project.jailed("curl -sS https://untrusted.test/").says("self-signed");
    fetch_trusting(project, "~/company.pem").prints("GET untrusted.test");
    network(project, "rules: [{host: untrusted.test, access: ro}]");
    project.jailed("curl -sSi https://untrusted.test/").prints("502").prints("certificate");
    fetch_trusting(project, "~/company.pem").prints("GET untrusted.test");
}

fn a_ca_file_that_the_jail_can_write_is_not_trusted_upstream(project: &Project) {
    network(project, "rules: [{host: untrusted.test, access: ro}]");
    fetch_trusting(project, "in-workspace.pem").prints("invalid peer certificate");
}
