//! The network, from inside a jail, against the test hosts.

mod chain;
mod credentials;
mod direct;
mod hooks;
mod inspection;
mod lanes;
mod limits;
mod ports;

use crate::rig::{Background, Project};

/// What makes curl take each lane that carries TLS: CONNECT, SOCKS5 and a direct connection.
const TUNNELS: [&str; 3] = ["--proxytunnel", "--proxy socks5h://127.0.0.1:61080", "--noproxy '*'"];

/// Sets the `network` block, given as the inside of a YAML flow mapping.
fn network(project: &Project, keys: &str) {
    project.global_config(&format!("jail:\n  network: {{{keys}}}\n"));
}

/// Writes a Python program, and gives the command that runs it.
fn python(project: &Project, program: &str) -> String {
    let name = format!("program{}.py", crate::hosts::unique());
    project.write(&name, program);
    format!("python3 {name}")
}
