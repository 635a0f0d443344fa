//! The backend with no namespaces: what its broker must get right, and what it refuses.

mod cargo;
mod files;
mod hosts;
mod processes;
mod sockets;

use crate::rig::Project;

fn project() -> Project {
    Project::on("landlock")
}

/// A script that runs this Python program, with the usual modules and `libc` at hand.
fn python(project: &Project, program: &str) -> String {
    let start = "import ctypes, errno, fcntl, os, signal, socket, struct, sys, threading, time\n\
                 libc = ctypes.CDLL(None, use_errno=True)\n";
    let name = format!("program{}.py", crate::hosts::unique());
    format!("python3 {}", project.write(name, format!("{start}{program}\n")).display())
}
