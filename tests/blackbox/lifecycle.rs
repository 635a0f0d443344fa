//! A command starts, is signalled and ends as it would outside, and leaves nothing behind.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::on_every_backend;
use crate::rig::{Finish, Project, eventually};

on_every_backend!(
    the_exit_status_is_the_commands_own,
    a_program_that_cannot_start_gives_126_or_127,
    arguments_and_streams_pass_through_untouched,
    signals_reach_the_command,
    an_ignored_signal_stays_ignored,
    a_closed_pipe_ends_the_command_as_it_does_outside,
    the_whole_tree_ends_with_the_command,
    a_timeout_ends_the_whole_tree,
    killing_the_launcher_at_any_moment_leaves_nothing,
    suspending_the_launcher_suspends_the_command,
    its_limits_and_processors_are_the_users_own,
);
crate::on_namespace_backends!(a_command_that_stops_all_others_holds_up_no_timeout);

/// Starts a script that prints a line when it is ready, and waits for that.
fn started(command: &mut Command) -> (Child, BufReader<ChildStdout>) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    assert_eq!(line(&mut output), "ready");
    (child, output)
}

fn line(output: &mut impl BufRead) -> String {
    output.lines().next().unwrap().unwrap()
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// The states of the processes whose command line has the project's folder in it.
fn marked(project: &Project) -> String {
    let found = project.command("pgrep").args(["-d,", "-f"]).arg(&project.outside).outcome().stdout;
    project.command("ps").args(["-o", "stat=,args=", "-p", found.trim()]).outcome().stdout
}

/// A script that leaves a process, in a session of its own, that `marked` finds.
fn daemon(project: &Project) -> String {
    format!("(setsid sh -c 'echo ready; sleep 600; : {}' &)", project.outside.display())
}

fn the_exit_status_is_the_commands_own(project: &Project) {
    for code in [0, 1, 2, 124, 125, 137, 255] {
        let outcome = project.jailed(&format!("exit {code}"));
        assert_eq!((outcome.status.code(), outcome.stderr.as_str()), (Some(code), ""));
    }
    for signal in [
        libc::SIGTERM,
        libc::SIGKILL,
        libc::SIGSEGV,
        libc::SIGPIPE,
        #[cfg(target_os = "linux")]
        (libc::SIGRTMIN() + 1),
    ] {
        assert_eq!(project.jailed(&format!("kill -{signal} $$")).status.signal(), Some(signal));
    }
}

fn a_program_that_cannot_start_gives_126_or_127(project: &Project) {
    project
        .run(&["no-such-program"])
        .outcome()
        .exits(127)
        .says("no-such-program: command not found");
    project.write("plain", "echo ran");
    project.run(&["./plain"]).outcome().exits(126).says("Permission denied");
    project.run(&["/usr"]).outcome().exits(126);
    project.write_program("headless", "echo ran with \"$1\"");
    assert_eq!(project.run(&["./headless", "a b"]).outcome().ok(), "ran with a b");
}

fn arguments_and_streams_pass_through_untouched(project: &Project) {
    let arguments = ["printf", "<%s>", "", "a b", "--help", "-c", "$HOME", "\n"];
    assert_eq!(project.run(&arguments).outcome().ok(), "<><a b><--help><-c><$HOME><\n>");

    // A line at a time and in both directions, as a stdio MCP server is spoken to.
    let mut cat =
        project.run(&["cat"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (cat.stdin.take().unwrap(), cat.stdout.take().unwrap());
    let every_byte: Vec<u8> = (0..=u8::MAX).collect();
    for _ in 0..3 {
        input.write_all(&every_byte).unwrap();
        let mut echoed = [0; 256];
        output.read_exact(&mut echoed).unwrap();
        assert_eq!(echoed[..], every_byte);
    }
    drop(input);
    assert!(cat.wait().unwrap().success());
}

fn signals_reach_the_command(project: &Project) {
    let script = "trap 'echo usr1' USR1; trap 'echo hup' HUP; trap 'exit 7' TERM; echo ready
        while :; do sleep 0.01; done";
    let (mut launcher, mut output) = started(&mut project.run(&["-c", script]));
    for (sent, answer) in [(Signal::USR1, "usr1"), (Signal::HUP, "hup")] {
        signal(&launcher, sent);
        assert_eq!(line(&mut output), answer);
    }
    signal(&launcher, Signal::TERM);
    assert_eq!(launcher.wait().unwrap().code(), Some(7));

    // An agent interrupts the group, and the shell waits for its child to have been hit too.
    let script = "sh -c 'echo ready; exec sleep 600'; echo carried on";
    let (mut launcher, _output) = started(project.run(&["bash", "-c", script]).process_group(0));
    kill_process_group(Pid::from_child(&launcher), Signal::INT).unwrap();
    assert_eq!(launcher.wait().unwrap().signal(), Some(libc::SIGINT));
}

fn an_ignored_signal_stays_ignored(project: &Project) {
    let mut nohup = project.command("nohup");
    nohup.arg(crate::rig::binary()).args(["run", "--backend", project.backend]);
    assert_eq!(nohup.args(["-c", "kill -HUP $$; echo alive"]).outcome().ok(), "alive");
}

fn a_closed_pipe_ends_the_command_as_it_does_outside(project: &Project) {
    let (mut launcher, output) = started(&mut project.run(&["yes", "ready"]));
    drop(output);
    assert_eq!(launcher.wait().unwrap().signal(), Some(libc::SIGPIPE));

    let (mut launcher, mut output) =
        started(&mut project.run(&["-c", "echo ready; exec sleep 600 >&-"]));
    assert_eq!(output.read(&mut [0]).unwrap(), 0);
    signal(&launcher, Signal::TERM);
    assert_eq!(launcher.wait().unwrap().signal(), Some(libc::SIGTERM));
}

fn the_whole_tree_ends_with_the_command(project: &Project) {
    let script = format!("{}; read -r _; exit 3", daemon(project));
    let (mut launcher, mut output) = started(project.run(&["-c", &script]).stdin(Stdio::piped()));
    assert!(marked(project).contains("sh -c echo ready"));
    assert_eq!(launcher.wait().unwrap().code(), Some(3));
    assert_eq!(marked(project), "");
    assert_eq!(output.read(&mut [0]).unwrap(), 0, "nothing holds the pipe open");
}

fn a_timeout_ends_the_whole_tree(project: &Project) {
    let script = format!("trap '' TERM; {}; sleep 600", daemon(project));
    let outcome = project.run(&["--timeout", "1s", "-c", &script]).outcome();
    outcome.exits(124).prints("ready").says("ran past its timeout");
    assert_eq!(marked(project), "");
    project.run(&["--timeout", "10m", "true"]).outcome().ok();
}

fn a_command_that_stops_all_others_holds_up_no_timeout(project: &Project) {
    let jail = project.builder().start().unwrap();
    // In the jail's PID namespace, -1 is the jail's own processes.
    let script = "[ $PPID = 1 ] || exit; : > ready; while :; do kill -STOP -1; done 2> /dev/null";
    let mut stopper = jail.shell(script).spawn().unwrap();
    eventually("it has started", || project.path("ready").exists());
    let others = std::thread::spawn(move || {
        for _ in 0..10 {
            let mut command = jail.command("sleep");
            // A long search keeps the command from `exec` for long enough to be stopped.
            command.arg("600").env("PATH", "/usr/none:".repeat(5000) + "/usr/bin:/bin");
            let exit = command.timeout(Duration::from_millis(20)).output().unwrap().exit;
            assert_eq!(exit.status.signal(), Some(libc::SIGKILL));
        }
    });
    eventually("each has been ended", || others.is_finished());
    others.join().unwrap();
    stopper.kill();
    assert_eq!(stopper.wait().unwrap().status.signal(), Some(libc::SIGKILL));
}

fn killing_the_launcher_at_any_moment_leaves_nothing(project: &Project) {
    project.unjailed("git init -q . && echo secret > .env && echo text > file").ok();
    project.global_config(match project.has_mounts() {
        true => "jail: {filesystem: {deny_read: ['**/.env*'], deny_write: [absent]}}",
        false => "jail: {filesystem: {deny_write: ['**/.env*', absent]}}",
    });
    let leftovers = || {
        project
            .unjailed("find . -printf '%p %s\n' | sort; grep -c \"$PWD\" /proc/self/mountinfo")
            .stdout
    };
    let before = leftovers();

    let script = format!("{}; sleep 600", daemon(project));
    let launch = std::time::Instant::now();
    project.jailed("true").ok();
    let span = (launch.elapsed() * 2).min(Duration::from_millis(60));
    let mut had_started = 0;
    for round in 0..500 {
        let mut launcher = project.run(&["-c", &script]).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(launcher.stdout.take().unwrap());
        match round % 50 {
            0 => had_started += usize::from(line(&mut output) == "ready"),
            _ => std::thread::sleep(span * (round * 7919 % 500) / 500),
        }
        launcher.kill().unwrap();
        launcher.wait().unwrap();
        // The pipe closes only when every process that inherited it has gone.
        output.read_to_end(&mut Vec::new()).unwrap();
    }
    assert_eq!(had_started, 10);
    eventually("every process has gone", || marked(project).is_empty());
    let holders = format!("grep -l {} /proc/[0-9]*/mountinfo", project.workspace.display());
    eventually("no process has the jail's mounts", || project.unjailed(&holders).stdout.is_empty());
    assert_eq!(leftovers(), before);
}

fn suspending_the_launcher_suspends_the_command(project: &Project) {
    let script = format!("echo ready; read -r _; : {}", project.outside.display());
    let mut command = project.run(&["-c", &script]);
    let (mut launcher, _output) = started(command.stdin(Stdio::piped()).process_group(0));
    let stopped = || marked(project).lines().filter(|process| process.starts_with('T')).count();
    signal(&launcher, Signal::TSTP);
    eventually("both have stopped", || stopped() == 2);
    signal(&launcher, Signal::CONT);
    eventually("both run again", || stopped() == 0);
    assert!(launcher.wait().unwrap().success());
}

fn its_limits_and_processors_are_the_users_own(project: &Project) {
    let launcher = format!("{} run --backend {}", crate::rig::binary().display(), project.backend);
    let script = format!("ulimit -Sn 777; umask 027; {launcher} -c 'ulimit -Sn; umask'");
    assert_eq!(project.unjailed(&script).ok(), "777\n0027");
    for processors in ["", "taskset 1"] {
        let outside = project.unjailed(&format!("{processors} nproc"));
        assert_eq!(project.unjailed(&format!("{processors} {launcher} nproc")).ok(), outside.ok());
    }
}

#[test]
fn a_command_line_reads_the_same_with_and_without_options() {
    let project = Project::new();
    let lines: [&[&str]; 9] = [
        &["echo", "-c", "--", "--quiet"],
        &["--", "echo", "--", "a"],
        &["--", "--"],
        &["-c", "echo a"],
        &["-c", "--"],
        &["-c", ""],
        &["-c", "echo a", "b"],
        &["--"],
        &[""],
    ];
    for words in lines {
        let [plain, parsed] = [&["run"][..], &["run", "--backend", "auto"]].map(|start| {
            let outcome = project.vis_jail(start).args(words).outcome();
            (outcome.status, outcome.stdout)
        });
        assert_eq!(plain, parsed, "{words:?}");
    }
    assert_eq!(project.vis_jail(&["run"]).args(lines[0]).outcome().ok(), "-c -- --quiet");
}

#[test]
fn with_the_jail_switched_off_it_says_so_and_still_ends_the_tree() {
    let project = Project::new();
    project.global_config("jail: {enabled: false}");
    project.write("~/secret", "readable\n");
    let script = format!("{} | head -1; cat ~/secret; echo $AMBIENT $LD_PRELOAD", daemon(&project));
    let outcome = project
        .run(&["-c", &script])
        .env("AMBIENT", "kept")
        .env("LD_PRELOAD", "libc.so.6")
        .outcome();
    assert_eq!(outcome.says("running with no jail").ok(), "ready\nreadable\nkept");
    assert_eq!(outcome.stderr.lines().count(), 1);
    assert_eq!(marked(&project), "");
}

#[test]
fn render_prints_arguments_that_bubblewrap_accepts() {
    let project = Project::on("bwrap");
    project.write("it's\nodd/.env", "secret");
    project.write(project.outside.join("a b/file"), "text");
    project.jailed("true").ok();
    let root = project.outside.join("a b");
    let rendered = project.vis_jail(&["render", "bwrap", "--ro", root.to_str().unwrap()]).outcome();
    let arguments = rendered.ok().replace('\n', " ").replace(" FD ", " 0 ");
    let script =
        format!("bwrap {arguments} sh -c \"cat '{0}/file' && ! touch '{0}/file'\"", root.display());
    assert_eq!(project.command("bash").args(["-c", &script]).outcome().ok(), "text");
}
