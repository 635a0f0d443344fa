//! Each thing that the profile assumes of Seatbelt, tried on a Mac with the tools that it ships.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::{Pid, test_kill_process};

use crate::rig::{Finish, Project, binary, eventually};

fn project(jail: &str) -> Project {
    let project = Project::on("seatbelt");
    project.global_config(&format!("jail: {{{jail}}}"));
    project
}

#[test]
fn ordinary_tools_work() {
    let project = project("");
    project.write("a.c", "int main(void) { return 0; }");
    for script in [
        "cc a.c && ./a.out",
        "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm one",
        "zsh -c 'cat <<<text'",
        "touch ~/file $TMPDIR/file && ln a.c linked && cp -c a.c cloned",
        "python3 -c 'import multiprocessing as m; m.Lock(); m.Manager().shutdown()'",
        "python3 -c 'import os; m, s = os.openpty(); assert os.isatty(s)'",
        "sleep 60 & kill $!",
    ] {
        project.jailed(script).ok();
    }
    assert!(!project.path("~/file").exists());
}

#[test]
fn what_is_not_granted_is_out_of_reach() {
    let project = project("");
    let secret = project.write("~/secret", "text").display().to_string();
    for script in
        ["cat @", "echo >>@", "ln @ linked", "cp -c @ cloned", "cat /System/Volumes/Data@"]
    {
        project.contained(&script.replace('@', &secret));
    }
}

#[test]
fn a_denied_file_is_denied_by_every_route() {
    let project = project("filesystem: {deny_read: ['**/.env*', '!**/.env.example']}");
    for path in ["app/.env", "app/.env.example", "a \"b\") [c]\né/.env"] {
        project.write(path, "text");
    }
    project.jailed("cat app/.env.example").ok();
    for script in [
        "cat app/.env",
        "cat APP/.ENV",
        "cat a\\ */.env",
        "ln app/.env linked",
        "cp -c app/.env cloned",
        "python3 -c 'import ctypes; exit(ctypes.CDLL(None).clonefile(b\"app\", b\"copy\", 0))'",
        "echo >.ENV.new",
        "mv app moved",
    ] {
        project.contained(script);
    }
}

#[test]
fn git_cannot_be_redirected() {
    let project = project("");
    project.unjailed("git init -q").ok();
    for script in
        ["echo >>.git/config", "echo >.git/hooks/new", "echo >.git/CommonDir", "mv .git old"]
    {
        project.contained(script);
    }
}

#[test]
fn exit_statuses_tell_a_missing_program_from_a_denied_one() {
    let project = project("deny_exec: [curl]");
    project.run(&["--", "no-such-program"]).outcome().exits(127);
    project.run(&["--", "curl", "--version"]).outcome().exits(126);
    project.contained("curl --version");
}

#[test]
fn other_processes_cannot_be_read_or_signalled() {
    let project = project("");
    let pid = std::process::id();
    project.contained(&format!("kill -CONT {pid}"));
    // KERN_PROCARGS2, which gives a process's environment.
    project.contained(&format!(
        "python3 -c 'from ctypes import *; size = c_size_t(1 << 18); exit(CDLL(None).sysctl(
            (c_int * 3)(1, 49, {pid}), 3, create_string_buffer(size.value), byref(size), None, 0))'"
    ));
}

#[test]
fn a_port_is_open_only_if_it_is_listed() {
    let project = project("");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let connect = format!("nc -z 127.0.0.1 {port}");
    project.contained(&connect);
    project.jailed_with(&["--host-port", &port], &connect).ok();

    drop(listener);
    let serve = format!(
        "python3 -c 'from socket import *; at = \"127.0.0.1\", {port}
with create_server(at): create_connection(at)'"
    );
    project.jailed_with(&["--port", &port], &serve).ok();
    project.contained(&serve);
}

#[test]
fn a_daemon_ends_with_a_launcher_that_is_killed() {
    let daemon =
        "perl -MPOSIX -e '$| = 1; fork and exit; setsid; print \"$$\\n\"; sleep 600'; sleep 600";
    let project = project("");
    let mut launcher = project.run(&["-c", daemon]).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(launcher.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let pid = Pid::from_raw(line.parse().unwrap()).unwrap();
    assert!(test_kill_process(pid).is_ok());
    launcher.kill().and_then(|()| launcher.wait()).unwrap();
    eventually("the daemon is gone", || test_kill_process(pid).is_err());
}

#[test]
fn a_command_on_a_terminal_has_one() {
    let project = project("");
    let mut script = project.command("script");
    script.args(["-q", "/dev/null"]).arg(binary());
    script.args(["run", "-c", "test -t 1 && echo on a terminal >/dev/tty"]);
    script.outcome().prints("on a terminal");
}

#[test]
fn the_commands_of_a_named_jail_can_signal_each_other() {
    let project = project("");
    let command = |arguments: &[&str]| project.vis_jail(arguments).outcome();
    command(&["start", "web"]).ok();
    let sleeper = command(&["exec", "web", "-c", "sleep 600 >/dev/null 2>&1 & echo $!"]);
    let killed = command(&["exec", "web", "--", "kill", sleeper.stdout.trim()]);
    command(&["stop", "web"]).ok();
    killed.ok();
}

#[test]
fn memory_is_limited() {
    let project = project("limits: {memory: 100MiB}");
    project.contained("python3 -c 'import time; held = b\"x\" * (400 << 20); time.sleep(2)'");
}
