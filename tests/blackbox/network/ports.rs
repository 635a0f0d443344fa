//! Ports both ways: the jail's servers from the host, and the host's from the jail.

use std::net::{TcpListener, TcpStream};

use super::{Background, network};
use crate::hosts::{self, OWN};
use crate::rig::{Project, eventually};

crate::on_every_backend!(
    every_inbound_port_is_reachable_however_its_server_binds,
    the_hosts_port_is_held_only_while_the_server_listens,
    a_conflict_is_reported_when_the_command_listens,
    only_listed_host_ports_are_reachable,
    listing_localhost_opens_it_but_the_jails_own_servers_come_first
);

fn greeter(listen: &str, word: &str) -> String {
    format!("socat {listen},fork,reuseaddr 'EXEC:echo {word}'")
}

fn accepts(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

/// A web server on all of the host's addresses.
fn host_server(project: &Project) -> (Background, u16) {
    let port = hosts::unique();
    let page = project.write("~/page", "HTTP/1.0 200 OK\r\n\r\nfrom the host\n");
    let answer = format!("SYSTEM:sed -n /^.$/q; cat {}", page.display());
    let server = Background::start(
        project.command("socat").args([&format!("TCP6-LISTEN:{port},fork"), &answer]),
    );
    eventually("the host's server listens", || accepts(port));
    (server, port)
}

fn every_inbound_port_is_reachable_however_its_server_binds(project: &Project) {
    let styles = [
        "TCP4-LISTEN:P,bind=127.0.0.1",
        "TCP6-LISTEN:P,bind=[::1]",
        "TCP4-LISTEN:P",
        "TCP6-LISTEN:P",
    ];
    let (ports, unlisted) = (styles.map(|_| hosts::unique()), hosts::unique());
    network(project, &format!("inbound_ports: {ports:?}"));
    let mut script = greeter(&format!("TCP-LISTEN:{unlisted}"), "hidden") + " & ";
    script += &format!(
        "until socat -u TCP:localhost:{unlisted} - >/dev/null 2>&1; do sleep 0.02; done; "
    );
    for (style, port) in styles.iter().zip(ports) {
        script += &(greeter(&style.replace(":P", &format!(":{port}")), &port.to_string()) + " & ");
    }
    let _jail = Background::start(&mut project.run(&["-c", &(script + "wait")]));
    for port in ports {
        eventually("the port is claimed", || TcpStream::connect(("::1", port)).is_ok());
        for host in ["127.0.0.1", "[::1]"] {
            assert_eq!(
                project.unjailed(&format!("socat -u TCP:{host}:{port} -")).ok(),
                port.to_string()
            );
        }
        assert!(TcpStream::connect((OWN, port)).is_err(), "only the host's loopback reaches it");
    }
    assert!(!accepts(unlisted));
}

fn the_hosts_port_is_held_only_while_the_server_listens(project: &Project) {
    let port = hosts::unique();
    let serve = format!("socat -u TCP-LISTEN:{port},reuseaddr /dev/null");
    let step = |name: &str| format!("touch {name}; until [ -e after-{name} ]; do sleep 0.02; done");
    let script = [step("start"), serve.clone(), step("pause"), serve, step("end")].join("; ");
    let _jail = Background::start(&mut project.run(&["--port", &port.to_string(), "-c", &script]));
    for name in ["start", "pause"] {
        eventually("the command waits", || project.path(name).exists());
        eventually("the port is free", || TcpListener::bind(("127.0.0.1", port)).is_ok());
        project.write(format!("after-{name}"), "");
        eventually("the port is claimed", || accepts(port));
    }
    eventually("the second server has had its client", || project.path("end").exists());
}

fn a_conflict_is_reported_when_the_command_listens(project: &Project) {
    let port = hosts::unique();
    let _taken = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let flags = ["--port", &port.to_string()];
    assert_eq!(project.jailed_with(&flags, "true").stderr, "");
    let listen = format!("python3 -c 'import socket; socket.create_server((\"\", {port}))'");
    project
        .jailed_with(&flags, &listen)
        .exits(0)
        .says(&format!("inbound port {port}"))
        .says("in use");
}

fn only_listed_host_ports_are_reachable(project: &Project) {
    let ((_listed, listed), (_other, other)) = (host_server(project), host_server(project));
    network(project, &format!("allow_private: true, host_ports: [{listed}]"));
    let socks = "--noproxy '' -x socks5h://127.0.0.1:61080";
    for (flags, host) in [
        ("", "localhost"),
        ("", "[::1]"),
        ("--noproxy ''", "127.1"),
        (socks, "localhost"),
        ("", OWN),
        ("", "loopback.test"),
    ] {
        let fetch = |port| format!("curl -fsS {flags} 'http://{host}:{port}/'");
        project.jailed(&fetch(listed)).prints("from the host");
        assert!(!project.jailed(&fetch(other)).status.success(), "{host}");
    }
    project
        .contained(&format!("curl -fsS http://own.test:{other}/"))
        .says(&format!("--host-port {other}"));
    project.jailed("curl -fsS http://other.test/").ok();
}

fn listing_localhost_opens_it_but_the_jails_own_servers_come_first(project: &Project) {
    let (_server, port) = host_server(project);
    network(project, "allowed_domains: [localhost]");
    project.jailed(&format!("curl -fsS http://localhost:{port}/")).prints("from the host");
    let own = format!(
        "import socket; s = socket.create_server(('', {port})); s.settimeout(20)
c = socket.create_connection(('127.0.0.1', {port})); s.accept()"
    );
    project.jailed(&super::python(project, &own)).ok();
    network(project, "allowed_domains: [127.0.0.2]");
    project.jailed(&super::python(project, &own.replace("127.0.0.1", "127.0.0.2"))).ok();
}

crate::on_every_backend!(a_server_is_reached_as_it_names_itself);

fn a_server_is_reached_as_it_names_itself(project: &Project) {
    let program = r#"
import http.server, socket, subprocess, threading
class Both(http.server.ThreadingHTTPServer): address_family = socket.AF_INET6
server = Both(("::", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for host in "[::]", "0.0.0.0", "127.0.0.2", "localhost":
    subprocess.run(["curl", "-fsSo/dev/null", f"http://{host}:{server.server_port}/"], check=True)
print({found[0] for found in socket.getaddrinfo("localhost", 80)})
"#;
    let script = super::python(project, program);
    assert_eq!(project.jailed(&script).ok(), project.unjailed(&script).ok());
}
