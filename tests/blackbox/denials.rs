//! How refusals explain themselves: the summary, `--events`, `--trace` and `--ask`.

use serde_json::Value;

use crate::rig::terminal::Terminal;
use crate::rig::{Finish, Project};
use crate::{on_every_backend, on_namespace_backends};

on_every_backend!(
    refusals_are_summarised_once_with_their_fix,
    events_have_every_decision_and_no_secret,
    the_command_cannot_alter_the_events_file,
    trace_ends_with_the_change_that_lets_the_command_through,
    ask_lets_the_user_decide,
    the_command_cannot_answer_for_the_user,
    with_no_terminal_the_answer_is_no,
);
on_namespace_backends!(trace_names_the_deny_rule);

const ALLOW: [&str; 2] = ["--allow-domain", "allowed.test"];

fn fetch(host: &str) -> String {
    format!("curl -fso /dev/null http://{host}/")
}

fn events(project: &Project, file: &str) -> Vec<Value> {
    project.read(file).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The flags of the line that follows `heading` on stderr.
fn flags_after(stderr: &str, heading: &str) -> Vec<String> {
    let line = stderr.split(heading).nth(1).unwrap().trim_start().lines().next().unwrap();
    line.split(' ').map(|word| word.trim_matches('\'').to_owned()).collect()
}

fn refusals_are_summarised_once_with_their_fix(project: &Project) {
    let script = format!("{}; {1}; {1}; {1}", fetch("allowed.test"), fetch("other.test"));
    let outcome = project.contained_with(&ALLOW, &script);
    assert_eq!(outcome.says("refused GET other.test:80/").stderr.lines().count(), 2, "{outcome:?}");
    let fix = flags_after(&outcome.stderr, "to allow it:");
    let flags: Vec<&str> = ALLOW.into_iter().chain(fix.iter().map(String::as_str)).collect();
    assert_eq!(project.jailed_with(&flags, &script).exits(0).stderr, "");
    assert_eq!(project.jailed_with(&["--quiet", "--no-network"], &script).stderr, "");
}

fn events_have_every_decision_and_no_secret(project: &Project) {
    let script = "curl -s 'http://allowed.test/page?token=hunter2' 'http://other.test/?q=hunter2' >/dev/null; exit 3";
    project
        .jailed_with(&["--events", "log", "--env", "KEY=hunter2", ALLOW[0], ALLOW[1]], script)
        .exits(3);
    assert!(!project.read("log").contains("hunter2"));
    let log = events(project, "log");
    assert!(log.iter().all(|event| event["version"] == 1 && event["time"].is_string()));
    let has = |key: &str, value: &str, also: &str, is: Value| {
        log.iter().any(|e| e[key] == value && e[also] == is)
    };
    assert!(has("event", "started", "program", "/bin/sh".into()), "{log:?}");
    assert!(has("host", "allowed.test", "allowed", true.into()), "{log:?}");
    assert!(has("host", "other.test", "allowed", false.into()), "{log:?}");
    assert!(has("event", "exited", "code", 3.into()), "{log:?}");
}

fn the_command_cannot_alter_the_events_file(project: &Project) {
    std::fs::create_dir(project.path("logs")).unwrap();
    for attempt in
        ["echo x >> logs/log", "ln logs/log twin && echo x >> twin", "rm logs/log", "mv logs moved"]
    {
        assert!(
            !project.jailed_with(&["--events", "logs/log"], attempt).status.success(),
            "{attempt}"
        );
    }
    assert_eq!(events(project, "logs/log").len(), 8);
    project.jailed("echo x >> logs/log && mv logs moved").ok();
}

#[test]
fn events_always_say_whether_the_command_started() {
    let project = Project::new();
    project.run(&["--events", "log", "no-such-program"]).outcome().exits(127);
    project.global_config("jail: {enabld: hunter2}");
    project.run(&["--events", "log", "true"]).outcome().exits(2);
    let kinds: Vec<_> =
        events(&project, "log").iter().map(|event| event["event"].clone()).collect();
    assert_eq!(kinds, ["not_started", "not_started"]);
    assert!(!project.read("log").contains("hunter2"));
}

#[test]
fn a_link_planted_at_the_events_file_leads_no_write_out() {
    let project = Project::new();
    let target = project.write("~/.bashrc", "");
    let plant = format!(
        "ln -s {} log; ln -s {} logs; mkfifo pipe; touch a; ln a b",
        target.display(),
        project.home.display()
    );
    project.jailed(&plant).ok();
    for file in ["log", "logs/.bashrc", "pipe", "a"] {
        project.run(&["--events", file, "true"]).outcome().exits(2).says("cannot write events");
    }
    assert_eq!(project.read(target), "");
    project.run(&["--events", "/dev/stderr", "true"]).outcome().exits(0).says("\"exited\"");
}

fn trace_ends_with_the_change_that_lets_the_command_through(project: &Project) {
    let (data, out) = (project.outside.join("data"), project.outside.join("out"));
    project.write(data.join("input"), "text");
    project.write(out.join("old"), "");
    let (data, out) = (data.display(), out.display());
    let script = format!(
        "a=0; cat {data}/input {out}/old || a=1; echo made > {out}/new || a=1; cat /no/such/file; exit $a"
    );
    let outcome = project.jailed_with(&["--trace"], &script);
    outcome
        .exits(1)
        .says(&format!("refused to read {data}/input"))
        .says(&format!("refused to write {out}/new"));
    assert!(!outcome.stderr.contains("refused to read /no/such"), "{outcome:?}");

    let change = flags_after(&outcome.stderr, "allows all of it:");
    assert_eq!(change.join(" "), format!("--ro {data}/input --rw {out}"));
    let flags: Vec<&str> = change.iter().map(String::as_str).chain(["--trace"]).collect();
    assert!(!project.jailed_with(&flags, &script).exits(0).stderr.contains("refused"));
}

fn trace_names_the_deny_rule(project: &Project) {
    project.unjailed("git init -q . && echo secret > .env").ok();
    project.global_config("jail: {filesystem: {deny_read: ['**/.env']}}");
    let outcome = project.jailed_with(&["--trace"], "cat .env; git config user.name me");
    outcome.says("deny_read \"").says("vis-jail.yml:1").says("unprotect");
}

fn ask_lets_the_user_decide(project: &Project) {
    project.write("twice", format!("{0}; echo first $?; {0}; echo second $?", fetch("other.test")));
    let mut terminal = Terminal::open(project);
    let command = "$run --ask --allow-domain allowed.test sh twice";
    let question = "reach other.test:80? [o]nce, for this [r]un, or [N]o: ";
    terminal.enter(command).expect(question).enter("o").expect("first 0");
    terminal.expect(question).enter("").expect("second 22").expect_status(0);
    terminal
        .enter(command)
        .expect(question)
        .enter("r")
        .expect("first 0\r\nsecond 0")
        .expect_status(0);
}

fn the_command_cannot_answer_for_the_user(project: &Project) {
    let answer = "while :; do echo r; echo r > /dev/tty; sleep 0.01; done &";
    project.write("pushy", format!("{answer}\n{}; echo status $?", fetch("other.test")));
    let mut terminal = Terminal::open(project);
    terminal.enter("$run --ask --allow-domain allowed.test sh pushy").expect("[N]o: ");
    // This is what a terminal types when a program asks it about a mode.
    terminal.press("\x1b[?1;2$y").enter("").expect("status 22");
}

fn with_no_terminal_the_answer_is_no(project: &Project) {
    let mut command = project.command("setsid");
    command.arg("-w").arg(crate::rig::binary()).args([
        "run",
        "--ask",
        "--backend",
        project.backend,
    ]);
    command.args(ALLOW).args(["-c", &fetch("other.test")]).outcome().exits(22).says("refused");
}
