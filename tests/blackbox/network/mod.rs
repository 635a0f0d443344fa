//! The network, from inside a jail, against the test hosts.

mod chain;
mod credentials;
mod direct;
mod hooks;
mod inspection;
mod lanes;
mod limits;
mod ports;

use std::process::{Child, Stdio};

use crate::rig::Project;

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

/// A process that runs until the test ends.
struct Background(Child);

impl Background {
    fn start(command: &mut std::process::Command) -> Self {
        Self(command.stdin(Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
