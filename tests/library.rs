//! The library, as an agent with many threads embeds it.

mod rig;

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rig::{Project, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use vis_jail::egress::{Filter, Hooks, Request, Response};
use vis_jail::events::Event;
use vis_jail::policy::Source;
use vis_jail::policy::network::HostPattern;
use vis_jail::{Command, Error, Jail, Stdio};

on_every_backend!(
    commands_are_confined_and_share_the_jail,
    streams_are_piped_redirected_or_empty,
    output_does_not_wait_for_a_background_process,
    each_command_has_its_own_environment,
    errors_are_typed,
    kill_and_timeout_end_what_the_command_started,
    a_command_can_have_a_terminal,
    the_jail_ends_with_its_last_handle,
    the_jail_outlives_the_thread_that_started_it,
    a_limit_ends_the_commands_and_not_the_jail,
    a_filter_sees_and_refuses_and_its_panic_refuses,
    events_come_as_a_stream_and_a_callback,
    tokio_commands_do_all_of_that,
    another_program_can_be_the_init,
);

fn start(project: &Project) -> Jail {
    project.builder().start().unwrap()
}

#[track_caller]
fn printed(command: &Command) -> String {
    let output = command.output().unwrap();
    assert!(output.exit.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn is_locked(project: &Project, file: &str) -> bool {
    !project.unjailed(&format!("flock -n {file} true")).status.success()
}

fn commands_are_confined_and_share_the_jail(project: &Project) {
    let secret = project.write("~/secret", "secret");
    let jail = start(project);
    assert_eq!(jail.description().backend.unwrap().name(), project.backend);
    let refused = jail.command("cat").arg(&secret).output().unwrap();
    assert_eq!((refused.exit.code(), refused.stdout.len()), (Some(1), 0));
    assert_eq!(project.unjailed(&format!("cat {}", secret.display())).ok(), "secret");

    let mut sleeper = jail.command("sleep").arg("600").spawn().unwrap();
    assert_eq!(sleeper.try_wait().unwrap(), None);
    printed(&jail.shell(format!("kill {}", sleeper.id())));
    assert_eq!(sleeper.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!(sleeper.try_wait().unwrap().unwrap().signal(), Some(libc::SIGTERM));
}

fn streams_are_piped_redirected_or_empty(project: &Project) {
    let jail = start(project);
    let mut repl = jail.command("python3");
    repl.args(["-uic", ""]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut repl = repl.spawn().unwrap();
    let mut answers = BufReader::new(repl.stdout.take().unwrap()).lines();
    for (question, answer) in [("x = 6; x", "6"), ("x * 7", "42")] {
        writeln!(repl.stdin.as_ref().unwrap(), "{question}").unwrap();
        assert_eq!(answers.next().unwrap().unwrap(), answer);
    }
    assert!(repl.wait().unwrap().success());

    let file = std::fs::File::create(project.outside.join("log")).unwrap();
    assert!(jail.shell("echo logged").stdout(file).status().unwrap().success());
    assert_eq!(project.read(project.outside.join("log")), "logged\n");

    let large = jail
        .shell("cat; head -c 5000000 /dev/zero >&2; head -c 3000000 /dev/zero")
        .output()
        .unwrap();
    assert_eq!((large.stdout.len(), large.stderr.len()), (3_000_000, 5_000_000));
}

fn output_does_not_wait_for_a_background_process(project: &Project) {
    let jail = start(project);
    assert_eq!(printed(&jail.shell("flock held sleep 600 & echo done")), "done\n");
    eventually("it runs on", || is_locked(project, "held"));
}

fn each_command_has_its_own_environment(project: &Project) {
    project.global_config("environment: {MODE: {literal: policy}, KEPT: {literal: kept}}");
    project.write("folder/file", "");
    let jail = start(project);
    let mut command = jail.shell("echo $MODE ${KEPT-unset} $FETCHED ${PWD##*/}");
    assert_eq!(printed(&command), "policy kept project\n");
    command.env("MODE", "own").env_remove("KEPT").current_dir("folder");
    command.env_from("FETCHED", Source::Command(vec!["echo".into(), "fetched".into()]));
    assert_eq!(printed(&command), "own unset fetched folder\n");
    assert_eq!(printed(&jail.shell("echo $MODE $FETCHED")), "policy\n");
}

fn errors_are_typed(project: &Project) {
    let hidden = project.write_program("~/tool", "#!/bin/sh\n");
    let jail = start(project);
    let error = |command: &Command| command.spawn().unwrap_err();
    assert!(matches!(error(&jail.command("no-such-program")), Error::NotFound { hint: None, .. }));
    assert!(error(&jail.command(hidden)).to_string().contains("--ro"));
    assert!(matches!(error(&jail.command("/usr")), Error::NotExecutable { .. }));
    assert!(matches!(error(jail.command("true").env("LD_PRELOAD", "x")), Error::Variable { .. }));
    assert!(error(jail.command("true").current_dir("absent")).to_string().contains("enter absent"));
    assert!(matches!(error(jail.command("true").arg("a\0b")), Error::Setup { .. }));
    jail.stop();
    assert!(matches!(error(&jail.command("true")), Error::Stopped));
}

fn kill_and_timeout_end_what_the_command_started(project: &Project) {
    let jail = start(project);
    let mut command = jail.shell("(flock orphan sleep 600 &); setsid flock child sleep 600");
    let are_locked = || ["orphan", "child"].map(|file| is_locked(project, file));

    let child = command.spawn().unwrap();
    eventually("both run", || are_locked() == [true; 2]);
    std::thread::scope(|scope| {
        scope.spawn(|| child.kill());
        let exit = child.wait_timeout(Duration::MAX).unwrap().unwrap();
        assert_eq!((exit.signal(), exit.timed_out()), (Some(libc::SIGKILL), false));
    });
    eventually("both have gone", || are_locked() == [false; 2]);

    let child = command.kill_on_drop(true).spawn().unwrap();
    eventually("both run", || are_locked() == [true; 2]);
    drop(child);
    eventually("both have gone", || are_locked() == [false; 2]);

    assert!(command.timeout(Duration::from_millis(300)).status().unwrap().timed_out());
    eventually("both have gone", || are_locked() == [false; 2]);
}

fn a_command_can_have_a_terminal(project: &Project) {
    let jail = start(project);
    assert_eq!(printed(jail.shell("stty size; test -c $(tty)").pty(30, 100)), "30 100\r\n");

    let mut child = jail.shell("read -r line; stty size; echo $line >&2; exec sleep 600");
    let mut child = child.pty(24, 80).stderr(Stdio::piped()).spawn().unwrap();
    let mut pty = child.pty.take().unwrap();
    pty.resize(50, 132).unwrap();
    pty.write_all(b"typed\r").unwrap();
    assert_eq!(
        BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap(),
        "typed"
    );
    let mut shown = [0; 15];
    pty.read_exact(&mut shown).unwrap();
    assert_eq!(&shown, b"typed\r\n50 132\r\n");
    pty.write_all(b"\x03").unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGINT));
    pty.read_to_end(&mut Vec::new()).unwrap();
}

fn the_jail_ends_with_its_last_handle(project: &Project) {
    let child = start(project).shell("flock held sleep 600").spawn().unwrap();
    eventually("it runs", || is_locked(project, "held"));
    drop(child);
    assert!(!is_locked(project, "held"));

    let jail = start(project);
    let mut child = jail.shell("sleep 600").spawn().unwrap();
    jail.stop();
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
}

fn the_jail_outlives_the_thread_that_started_it(project: &Project) {
    let builder = project.builder();
    let jail = std::thread::spawn(|| builder.start().unwrap()).join().unwrap();
    assert_eq!(printed(&jail.shell("sleep 0.1; echo alive")), "alive\n");
}

fn a_limit_ends_the_commands_and_not_the_jail(project: &Project) {
    project.global_config("jail: {limits: {processes: 10}}");
    let jail = start(project);
    let exit = jail.shell("for n in $(seq 15); do sleep 600 & done; wait").output().unwrap().exit;
    assert!(exit.to_string().contains("jail.limits.processes"), "{exit}");
    assert_eq!(jail.shell("exit 1").status().unwrap().cause, None);
}

fn a_filter_sees_and_refuses_and_its_panic_refuses(project: &Project) {
    struct ByHeader;
    impl Filter for ByHeader {
        fn request(&self, request: &Request) -> Result<(), String> {
            assert!(!request.headers.contains_key("x-panic"), "as the test asks");
            if request.headers.contains_key("x-request") {
                Err("no such request".into())
            } else {
                Ok(())
            }
        }

        fn response(&self, request: &Request, response: &Response) -> Result<(), String> {
            let refuses = request.headers.contains_key("x-response");
            if refuses { Err(format!("no {}", response.status.as_u16())) } else { Ok(()) }
        }
    }
    let hooks = Hooks::default().filter([HostPattern::parse("allowed.test").unwrap()], ByHeader);
    let jail = project.builder().hooks(hooks).start().unwrap();
    let fetch =
        |header| {
            printed(&jail.shell(format!(
                "curl -s -w ' %{{http_code}}' -H '{header}: 1' http://allowed.test/"
            )))
        };
    assert!(fetch("x-request").contains("no such request") && fetch("x-request").ends_with("403"));
    assert!(fetch("x-response").contains("no 200"));
    assert!(fetch("x-panic").ends_with("403"));
    assert!(fetch("x-other").ends_with("200"));
}

fn events_come_as_a_stream_and_a_callback(project: &Project) {
    project.global_config("jail: {network: {allowed_domains: []}}");
    let heard = Arc::new(Mutex::new(Vec::new()));
    let listener = Arc::clone(&heard);
    let builder = project.builder().on_event(|_| panic!("as the test asks"));
    let jail = builder
        .on_event(move |event| listener.lock().unwrap().push(event.clone()))
        .start()
        .unwrap();
    let stream = jail.events();
    printed(&jail.shell("sleep 0.1; curl -s http://other.test/"));

    let events: Vec<Event> = stream.try_iter().collect();
    assert_eq!(events, *heard.lock().unwrap());
    let [Event::Started { .. }, Event::Network(decision), Event::Exited { code: Some(0), .. }] =
        &events[..]
    else {
        panic!("{events:?}")
    };
    assert!(!decision.allowed && decision.host == "other.test" && decision.fix.is_some());
}

fn tokio_commands_do_all_of_that(project: &Project) {
    let jail = start(project);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let script = "echo out; exec >&-; head -c 3000000 /dev/zero >&2; sleep 600 & exit 3";
        let tasks: Vec<_> = (0..8)
            .map(|_| jail.shell(script))
            .map(|command| tokio::spawn(async move { command.output_async().await.unwrap() }))
            .collect();
        for task in tasks {
            let output = task.await.unwrap();
            assert_eq!(
                (output.exit.code(), &output.stdout[..], output.stderr.len()),
                (Some(3), &b"out\n"[..], 3_000_000)
            );
        }

        let mut child =
            jail.shell("read -r line; echo got $line").pty(24, 80).spawn_async().await.unwrap();
        let (mut pty, mut shown) = (child.pty.take().unwrap(), String::new());
        pty.write_all(b"this\r").await.unwrap();
        pty.read_to_string(&mut shown).await.unwrap();
        assert_eq!(shown, "this\r\ngot this\r\n");
        assert!(child.wait().await.unwrap().success());

        let mut child = jail.shell("sleep 600").spawn_async().await.unwrap();
        assert!(tokio::time::timeout(Duration::from_millis(20), child.wait()).await.is_err());
        child.kill();
        assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGKILL));
        let exit = jail.shell("sleep 600").timeout(Duration::from_millis(20)).status_async().await;
        assert!(exit.unwrap().timed_out());
    });
}

fn another_program_can_be_the_init(project: &Project) {
    let jail = project.builder().init_program(rig::binary()).start().unwrap();
    assert_eq!(printed(&jail.shell("echo $VIS_JAIL")), "1\n");
    let error = project.builder().init_program("/usr/bin/false").start().unwrap_err();
    assert!(error.to_string().contains("start the jail's init"), "{error}");
}

#[test]
fn a_policy_can_be_built_with_no_files() {
    let project = Project::new();
    project.write("vis.yml", "broken: [");
    project.write("odd \"name\": #1", "secret");
    let yaml = serde_json::json!({"jail": {"filesystem": {"deny_read": ["odd \"name\": #1"]}}});
    let policy = project.loader().vanilla().yaml(yaml.to_string()).load().unwrap();
    assert!(policy.sources().is_empty());
    let output = Jail::new(policy).unwrap().shell("echo started; cat odd*").output().unwrap();
    assert_eq!((output.exit.code(), &output.stdout[..]), (Some(1), &b"started\n"[..]));
    assert_eq!(project.unjailed("cat odd*").ok(), "secret");

    let error = project.loader().vanilla().yaml("jail: {enabld: true}").load().unwrap_err();
    assert!(error.to_string().contains("did you mean \"enabled\""), "{error}");
}
