//! What watches over a command stays at work, and its streams are no way out.

use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Stdio;

use crate::rig::terminal::Terminal;
use crate::rig::{Finish, Project, eventually};
use crate::{on_every_backend, on_namespace_backends};

on_every_backend!(
    a_socket_that_could_be_pointed_elsewhere_is_no_stream,
    a_timeout_holds_when_the_commands_parent_is_stopped,
    memory_counts_after_the_first_thread_has_ended,
    sctp_is_refused_under_its_other_name,
);
on_namespace_backends!(
    files_stay_guarded_while_nobody_reads_stderr,
    the_names_of_kernel_keys_are_hidden,
    it_runs_on_a_terminal_of_an_outer_pid_namespace,
);

fn a_socket_that_could_be_pointed_elsewhere_is_no_stream(project: &Project) {
    let [first, closed] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let script = format!(
        "import ctypes, socket; ctypes.CDLL(None).connect(0, bytes(16), 16); \
         socket.socket(fileno=0).connect(('127.0.0.1', {}))",
        closed.local_addr().unwrap().port()
    );
    let connected = || OwnedFd::from(TcpStream::connect(first.local_addr().unwrap()).unwrap());
    let jailed = |stdin: OwnedFd| project.run(&["python3", "-c", &script]).stdin(stdin).outcome();
    jailed(connected()).exits(125).says("put a pipe between");
    jailed(UnixDatagram::unbound().unwrap().into()).exits(125).says("put a pipe between");
    project.command("python3").args(["-c", &script]).stdin(connected()).outcome().ok();

    // Node and systemd give their children these.
    let (ours, theirs) = UnixStream::pair().unwrap();
    project.run(&["echo", "heard"]).stdout(OwnedFd::from(theirs)).outcome().ok();
    assert_eq!(std::io::read_to_string(ours).unwrap(), "heard\n");
}

fn a_timeout_holds_when_the_commands_parent_is_stopped(project: &Project) {
    let mut terminal = Terminal::open(project);
    terminal.enter("$run --timeout 1s -c 'echo up$((1)); kill -STOP $PPID; exec sleep 600'");
    terminal.expect("up1").expect_status(128 + libc::SIGKILL);
}

fn memory_counts_after_the_first_thread_has_ended(project: &Project) {
    project.global_config("jail: {limits: {memory: 100MiB}}");
    project.write(
        "hog.py",
        "import ctypes, os, threading, time
def hog():
    time.sleep(0.5); held = b'x' * (200 << 20); time.sleep(5); os._exit(0)
threading.Thread(target=hog).start()
ctypes.CDLL(None).pthread_exit(0)",
    );
    project.jailed("python3 hog.py").says("jail.limits.memory");
}

/// There the launcher's process group has no number.
fn it_runs_on_a_terminal_of_an_outer_pid_namespace(project: &Project) {
    let mut terminal = Terminal::open(project);
    let nested = "unshare --map-current-user --pid --fork --mount-proc";
    terminal.enter(&format!("{nested} $run -c 'echo up$((1)); read line; exit $line'"));
    terminal.expect("up1").enter("7").expect_status(7);
}

fn sctp_is_refused_under_its_other_name(project: &Project) {
    // The kernel rejects the unknown flag before it looks for the protocol.
    let script = "python3 -c 'import socket; socket.socket(2, socket.SOCK_SEQPACKET | 1 << 30)'";
    project.jailed(script).says("not supported");
    project.unjailed(script).says("Invalid argument");
}

fn files_stay_guarded_while_nobody_reads_stderr(project: &Project) {
    project.global_config("jail: {filesystem: {deny_read: ['**/*.key']}}");
    // With stderr full, the report of the command's own denied file cannot be printed.
    let script = "timeout 0.3 cat /dev/zero >&2; exec 2>/dev/null
        echo own > own.key; while cat own.key; do :; done >/dev/null; sleep 0.2; echo full; read go
        while cat late.key; do sleep 0.01; done >/dev/null; echo > covered";
    let mut run = project.run(&["-c", script]);
    let run = run.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut jail = run.spawn().unwrap();
    BufReader::new(jail.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    project.write("late.key", "secret");
    drop(jail.stdin.take());
    eventually("the host's new file is covered", || project.path("covered").exists());

    let mut stderr = String::new();
    jail.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
    assert!(jail.wait().unwrap().success() && stderr.contains("own.key"));
}

fn the_names_of_kernel_keys_are_hidden(project: &Project) {
    project.contained("cat /proc/keys > /dev/null");
}
