//! Hosts whose bubblewrap is older, or passes on no capabilities, as Ubuntu's AppArmor profile has it.
#![cfg(target_os = "linux")]

mod rig;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rig::{Finish, Project};

fn run(project: &Project, arguments: &[&str]) -> Command {
    vis_jail(project, "run", arguments)
}

/// `vis-jail`, in a mount namespace where `bwrap` drops what it is asked to add.
fn vis_jail(project: &Project, name: &str, arguments: &[&str]) -> Command {
    wrapped(project, "0.12.0", NO_CAPABILITIES, name, arguments)
}

const NO_CAPABILITIES: &str = r#"set -- "$1" "$2" --cap-drop ALL "$3""#;

/// `vis-jail`, in a mount namespace where `bwrap` gives this version, and runs a script first.
fn wrapped(
    project: &Project,
    version: &str,
    first: &str,
    name: &str,
    arguments: &[&str],
) -> Command {
    let (real, wrapper) = (project.outside.join("bwrap"), project.outside.join("wrapper"));
    let script = format!(
        "#!/bin/sh\n[ $1 != --version ] || exec echo bubblewrap {version}\n{first}\nexec {} \"$@\"\n",
        real.display()
    );
    // A program that this process wrote could still be open in another test's child.
    project.command("cp").arg("/usr/bin/bwrap").arg(&real).outcome().ok();
    project.command("install").arg(project.write("~/script", script)).arg(&wrapper).outcome().ok();
    let enter = "mount --bind \"$0\" /usr/bin/bwrap && exec setpriv --ambient-caps -all --inh-caps -all \"$@\"";
    let mut command = project.command("unshare");
    command.args(["--map-current-user", "--keep-caps", "--mount", "sh", "-c", enter]);
    command.arg(wrapper).arg(rig::binary()).args([name, "--backend", "bwrap"]).args(arguments);
    command
}

fn repository() -> Project {
    let project = Project::on("bwrap");
    project.unjailed("git init -q . && mkdir -p deep/er && echo secret > deep/er/key").ok();
    project.global_config("jail: {filesystem: {deny_read: [deep/er/key]}}");
    project
}

#[test]
fn the_whole_policy_holds() {
    holds_with(run);
}

#[test]
fn the_whole_policy_holds_with_an_older_bubblewrap() {
    holds_with(|project, arguments| wrapped(project, "0.11.0", "", "run", arguments));
}

fn holds_with(run: fn(&Project, &[&str]) -> Command) {
    let project = repository();
    let attempts = [
        "cat deep/er/key",
        "git config user.name me",
        "touch .git/hooks/pre-commit",
        "mv deep moved",
    ];
    for attempt in attempts {
        let outcome = run(
            &project,
            &["--events", "log", "-c", &format!("echo started; sleep 0.1; {attempt}")],
        )
        .outcome();
        assert!(outcome.stdout == "started\n" && outcome.status.code() != Some(125), "{outcome:?}");
        assert!(!outcome.status.success(), "{attempt}");
    }
    let work = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m one && \
                curl -fsS --noproxy '*' http://allowed.test/ >/dev/null";
    run(&project, &["-c", work]).outcome().ok();
    attempts.iter().for_each(|attempt| _ = project.unjailed(attempt).ok());
}

#[test]
fn a_denied_file_that_the_host_replaces_stops_the_jail() {
    let project = repository();
    let mut command = run(&project, &["-c", "echo started; exec sleep 60"]);
    let mut launcher = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(launcher.stdout.as_mut().unwrap()).lines().next();
    assert!(first.is_some(), "{:?}", launcher.wait_with_output());
    project.unjailed("echo new > saved && mv saved deep/er/key").ok();
    let output = launcher.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(125));
    assert!(String::from_utf8_lossy(&output.stderr).contains("the jail was stopped"), "{output:?}");
}

#[test]
fn verify_takes_that_stop_for_a_refusal() {
    let outcome = vis_jail(&repository(), "verify", &["--all"]).outcome();
    outcome.exits(0).prints("pass  cannot keep reading a denied file");
}

#[test]
fn an_older_bubblewrap_is_refused_where_only_it_may_mount() {
    let outcome = wrapped(&repository(), "0.9.0", NO_CAPABILITIES, "run", &["true"]).outcome();
    outcome.exits(125).says("upgrade bubblewrap");
}

#[test]
fn an_older_bubblewrap_is_led_through_no_link() {
    for (granted, swapped) in
        [("~/way/file", "$(find ~ -path '*/home/*/home/way')"), ("way/file", "way")]
    {
        let project = Project::on("bwrap");
        let (file, victim) = (project.write(granted, "text"), project.outside.join("victim"));
        std::fs::create_dir(&victim).unwrap();
        let arguments = ["--ro", file.to_str().unwrap(), "cat", file.to_str().unwrap()];
        let run = |first: &str| wrapped(&project, "0.11.0", first, "run", &arguments).outcome();
        assert_eq!(run("").ok(), "text");

        // What another jail could do once the plan is made. bubblewrap has the host at /oldroot.
        let swap = format!(
            "HOME={}; cd ~/project; way={swapped}; mv $way $way.old; ln -s /oldroot{} $way",
            project.home.display(),
            victim.display()
        );
        run(&swap).exits(125).says(&format!("mount {}: Too many levels", file.display()));
        assert_eq!(victim.read_dir().unwrap().count(), 0);
    }
}
