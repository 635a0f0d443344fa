//! `start`, `exec`, `stop` and `list`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::on_every_backend;
use crate::rig::terminal::{PROMPT, Terminal};
use crate::rig::{Finish, Project, eventually};

on_every_backend!(
    one_command_starts_a_server_and_the_next_reaches_it,
    exec_behaves_as_run_does,
    a_timeout_or_a_killed_client_ends_one_command_and_not_the_jail,
    the_control_socket_is_out_of_every_jails_reach,
    a_crash_leaves_no_process_and_frees_the_name,
    the_policy_is_a_snapshot,
    exec_has_a_terminal_with_job_control,
);

/// A jail called `web`, which is stopped even if the test fails.
struct Named<'a>(&'a Project);

impl<'a> Named<'a> {
    fn start(project: &'a Project, flags: &[&str]) -> Self {
        let outcome =
            project.vis_jail(&["start", "web", "--backend", project.backend]).args(flags).outcome();
        assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("", ""));
        Self(project)
    }

    fn exec(&self, arguments: &[&str]) -> Command {
        let mut command = self.0.vis_jail(&["exec", "web"]);
        command.args(arguments);
        command
    }

    fn listed(&self) -> serde_json::Value {
        serde_json::from_str(self.0.vis_jail(&["list", "--json"]).outcome().ok()).unwrap()
    }

    /// Leaves a process running in the background.
    fn leave_process(&self) {
        let script = format!("sh -c 'sleep 600; : {}' >/dev/null 2>&1 &", self.0.outside.display());
        self.exec(&["-c", &script]).outcome().ok();
        assert!(self.has_process());
    }

    fn has_process(&self) -> bool {
        self.0.command("pgrep").arg("-f").arg(&self.0.outside).outcome().status.success()
    }
}

impl Drop for Named<'_> {
    fn drop(&mut self) {
        let _ = self.0.vis_jail(&["stop", "web"]).output();
    }
}

fn one_command_starts_a_server_and_the_next_reaches_it(project: &Project) {
    project.write("page", "served");
    let jail = Named::start(project, &[]);
    let serve = "python3 -u -m http.server -b 127.0.0.1 0 >log 2>&1 &";
    jail.exec(&["-c", serve]).outcome().ok();
    eventually("it listens", || {
        project.path("log").exists() && project.read("log").contains(") ...")
    });
    let fetch = "curl -sS \"$(grep -o 'http://[^)]*' log)page\"";
    assert_eq!(jail.exec(&["-c", fetch]).outcome().ok(), "served");

    let listed = jail.listed();
    assert_eq!(
        (&listed[0]["name"], &listed[0]["backend"]),
        (&"web".into(), &project.backend.into())
    );
    project.vis_jail(&["list"]).outcome().prints("web").prints("~/project");
    project.vis_jail(&["start", "web"]).outcome().exits(2).says("running already");

    jail.leave_process();
    project.vis_jail(&["stop", "web"]).outcome().ok();
    assert!(!jail.has_process());
    assert_eq!(jail.listed(), serde_json::json!([]));
    jail.exec(&["true"]).outcome().exits(2).says("no jail of this name");
}

fn exec_behaves_as_run_does(project: &Project) {
    let secret = project.write("~/secret", "secret");
    project.write("folder/file", "");
    let jail = Named::start(project, &["--allow-domain", "allowed.test"]);
    jail.exec(&["-c", "exit 9"]).outcome().exits(9);
    assert_eq!(jail.exec(&["-c", "kill -TERM $$"]).outcome().status.signal(), Some(libc::SIGTERM));
    jail.exec(&["no-such-program"]).outcome().exits(127);
    jail.exec(&["cat", secret.to_str().unwrap()]).outcome().exits(1);
    assert_eq!(jail.exec(&["-C", "folder", "ls"]).outcome().ok(), "file");
    assert_eq!(jail.exec(&["ls"]).current_dir(project.path("folder")).outcome().ok(), "file");

    let mut variables = jail.exec(&["--env", "A=1", "--env", "B", "-c", "echo $A $B $C"]);
    assert_eq!(variables.env("B", "2").env("C", "3").outcome().ok(), "1 2");
    assert_eq!(jail.exec(&["-c", "echo $A $B"]).outcome().ok(), "");
    jail.exec(&["--env", "LD_PRELOAD=x", "true"]).outcome().exits(2);

    let script = "curl -s http://other.test/ >/dev/null; echo forged >> events";
    let outcome = jail.exec(&["--events", "events", "-c", script]).outcome();
    let events = std::fs::read_to_string(project.path("events")).unwrap();
    assert!(!events.contains("forged"), "{events}");
    outcome.says("refused GET other.test:80/").says("--allow-domain");
    for expected in ["\"started\"", "other.test", "\"exited\""] {
        assert!(events.contains(expected), "{events}");
    }
}

fn a_timeout_or_a_killed_client_ends_one_command_and_not_the_jail(project: &Project) {
    let jail = Named::start(project, &[]);
    jail.leave_process();
    let script = "(flock held sleep 600 &); setsid flock held-too sleep 600";
    jail.exec(&["--timeout", "1s", "-c", script]).outcome().exits(124);
    project
        .unjailed(
            "test -e held -a -e held-too && flock -w 10 held true && flock -w 10 held-too true",
        )
        .ok();
    assert!(jail.has_process());

    let mut client = jail.exec(&["flock", "held", "sleep", "600"]).spawn().unwrap();
    eventually("it runs", || !project.unjailed("flock -n held true").status.success());
    client.kill().and_then(|()| client.wait()).unwrap();
    project.unjailed("flock -w 10 held true").ok();
}

fn the_control_socket_is_out_of_every_jails_reach(project: &Project) {
    let _jail = Named::start(project, &[]);
    let folder = project.path("~/.local/state/vis-jail/jails");
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let connect = "import socket; socket.socket(socket.AF_UNIX).connect(\"web.socket\")";
    let script = format!("cd {} && python3 -c '{connect}'", folder.display());
    project.contained(&script);
    project.contained_with(&["--ro", project.outside.to_str().unwrap()], &script);
}

fn a_crash_leaves_no_process_and_frees_the_name(project: &Project) {
    let jail = Named::start(project, &[]);
    jail.leave_process();
    project.unjailed(&format!("kill -KILL {}", jail.listed()[0]["pid"])).ok();
    eventually("its processes have gone", || !jail.has_process());
    eventually("its files have been cleared", || {
        jail.listed() == serde_json::json!([])
            && project.path("~/.local/state/vis-jail/jails").read_dir().unwrap().count() == 0
    });
    Named::start(project, &[]).exec(&["true"]).outcome().ok();
}

fn the_policy_is_a_snapshot(project: &Project) {
    project.global_config("environment: {MODE: {literal: before}}");
    let jail = Named::start(project, &[]);
    project.global_config("environment: {MODE: {literal: after}}");
    assert_eq!(jail.exec(&["printenv", "MODE"]).outcome().ok(), "before");
    assert_eq!(project.jailed("printenv MODE").ok(), "after");
}

fn exec_has_a_terminal_with_job_control(project: &Project) {
    let jail = Named::start(project, &[]);
    let mut terminal = Terminal::open(project);
    terminal.enter("$vis exec web python3").expect(">>> ").press("\x1a").expect("Stopped");
    terminal.expect(PROMPT).enter("fg");
    eventually("it has the keyboard again", || terminal.is_raw());
    terminal.enter("exit(4)").expect_status(4);

    let background =
        format!("sh -c \"sleep 600; : {}\" >/dev/null 2>&1 &", project.outside.display());
    terminal.enter(&format!("$vis exec web -c '{background}'")).expect_status(0);
    assert!(jail.has_process(), "the end of its terminal does not hang it up");
}

#[test]
fn a_start_that_fails_says_why() {
    let project = Project::new();
    project.vis_jail(&["start", "../web"]).outcome().exits(2).says("letters, digits");
    project.global_config("jail: {enabld: true}");
    project.vis_jail(&["start", "web"]).outcome().exits(2).says("did you mean");
    assert_eq!(project.vis_jail(&["list"]).outcome().ok(), "");
}

on_every_backend!(start_keeps_no_lock_and_exec_brings_its_umask);

fn start_keeps_no_lock_and_exec_brings_its_umask(project: &Project) {
    let vis = crate::rig::binary().display().to_string();
    let _named = Named(project);
    project
        .unjailed(&format!("umask 22; flock lock {vis} start web --backend {}", project.backend))
        .ok();
    project.unjailed("flock --nonblock lock true").ok();
    assert_eq!(project.unjailed(&format!("umask 77; {vis} exec web -c umask")).ok(), "0077");
}
