//! The launcher's `LD_LIBRARY_PATH`, which bubblewrap and the init must not find a command's files on.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::rig::{Background, Finish, Project};

#[test]
fn a_planted_library_is_not_loaded() {
    let project = Project::on("bwrap");
    // The init needs the first, and only bubblewrap the second. Loading either would fail.
    let plant = "mkdir -p ~/lib && echo junk > ~/lib/libc.so.6 && echo junk > libcap.so.2";
    project.jailed(plant).ok();
    let lib = project.path("~/lib");
    let relative = lib.strip_prefix("/").unwrap();
    let path = std::env::join_paths([&lib, relative, &project.workspace]).unwrap();
    let outcome = project.run(&["echo", "started"]).env("LD_LIBRARY_PATH", &path).outcome();
    assert_eq!(outcome.ok(), "started");

    project.unjailed(plant).ok();
    project.command("true").env("LD_LIBRARY_PATH", path).outcome().says("libc.so.6");
}

#[test]
fn a_library_in_a_read_only_root_is_loaded() {
    let project = Project::on("bwrap");
    let root = project.outside.join("lib");
    let root = root.to_str().unwrap();
    let libc = "$(grep -om1 '/.*/libc.so.6' /proc/self/maps)";
    project.unjailed(&format!("mkdir {root} && cp {libc} {root}")).ok();
    let mut run = project.run(&["--ro", root, "-c", "echo started; read -r _"]);
    let mut launcher = Background::start(run.env("LD_LIBRARY_PATH", root).stdout(Stdio::piped()));
    let output = BufReader::new(launcher.0.stdout.as_mut().unwrap());
    assert_eq!(output.lines().next().unwrap().unwrap(), "started");
    let maps = format!("/proc/$(pgrep -P $(pgrep -P {}))/maps", launcher.0.id());
    project.unjailed(&format!("grep \" $(stat -c %i {root}/libc.so.6) .*/libc.so.6\" {maps}")).ok();
}
