//! `command` and `keychain` entries, which run programs on the host.

use crate::rig::{self, Finish, Project, eventually};

/// Declares each name from a shell script.
fn declare(project: &Project, scripts: &[(&str, &str)]) {
    let entry =
        |(name, script): &(&str, &str)| format!("  {name}: {{command: [sh, -c, {script:?}]}}\n");
    project
        .global_config(&format!("environment:\n{}", scripts.iter().map(entry).collect::<String>()));
}

fn is_running(project: &Project, command_line: &str) -> bool {
    project.command("pgrep").args(["-fx", command_line]).outcome().status.success()
}

#[test]
fn a_helper_runs_outside_with_no_input_and_no_shell() {
    let project = Project::new();
    project.write("~/token", "  value \r\n");
    let token = project.path("~/token");
    project.global_config(&format!(
        "environment:\n  A: {{command: [cat, {}]}}\n  B: {{command: [echo, \"$USER; *\"]}}\n  \
         C: {{command: [sh, -c, \"cat; pwd\"]}}",
        token.display()
    ));
    let run = format!("echo input | {} run -c 'echo \"$A|$B|$C\"; cat'", rig::binary().display());
    assert_eq!(project.unjailed(&run).ok(), "value|$USER; *|/\ninput");
}

#[test]
fn helpers_run_in_parallel() {
    let project = Project::new();
    let meet = |own, other| {
        format!("touch ~/{own}; until test -e ~/{other}; do sleep 0.01; done; echo {own}")
    };
    declare(&project, &[("A", &meet("a", "b")), ("B", &meet("b", "a"))]);
    assert_eq!(project.jailed("echo $A$B").ok(), "ab");
}

#[test]
fn a_helper_that_fails_floods_or_hangs_leaves_its_name_unset() {
    let project = Project::new();
    declare(
        &project,
        &[
            ("FAILS", "printf 'hun%s' ter2; printf 'hun%s' ter2 >&2; exit 3"),
            ("FLOODS", "yes"),
            ("HANGS", "sleep 1001; :"),
            ("LINGERS", "sleep 1002 & echo fine"),
            ("FULL", "head -c 65536 /dev/zero | tr '\\0' x"),
        ],
    );
    project.write("vis.yml", "jail: {}");
    project.write(".env", "FAILS=fallback");
    let outcome = project.jailed("echo $FAILS$FLOODS$HANGS$LINGERS ${#FULL}");
    assert_eq!(outcome.ok(), "fine 65536");
    outcome
        .says("FAILS is not set")
        .says("status: 3")
        .says("more than 64 KiB")
        .says("longer than 15 s");
    assert_eq!(outcome.keeps_quiet_about("hunter2").stderr.matches("is not set").count(), 3);
    assert!(!is_running(&project, "sleep 100[12]"));
}

#[test]
fn a_long_lived_jail_asks_a_helper_once() {
    let project = Project::new();
    declare(&project, &[("A", "echo >> ~/calls; echo value")]);
    project.cli("start cached").ok();
    let outcomes = [(); 3].map(|()| project.cli("exec cached -- printenv A"));
    project.cli("stop cached").ok();
    assert!(outcomes.iter().all(|outcome| outcome.ok() == "value"));
    assert_eq!(project.read("~/calls"), "\n");
}

#[test]
fn helpers_end_when_the_launcher_is_killed() {
    let project = Project::new();
    declare(&project, &[("A", "sleep 1003; :")]);
    let mut launcher = project.run(&["true"]).spawn().unwrap();
    eventually("the helper runs", || is_running(&project, "sleep 1003"));
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    eventually("the helper has ended", || !is_running(&project, "sleep 1003"));
}

#[test]
fn nothing_that_a_jail_can_write_runs_as_a_helper() {
    let project = Project::new();
    let mark = project.path("~/mark");
    let script = format!("#!/bin/sh\ntouch {}; echo ran", mark.display());
    for file in ["bin/tool", "~/shared/tool", "~/earlier/tool"] {
        project.write_program(file, &script);
    }
    project.write("python/sitecustomize.py", format!("open({mark:?}, 'w')"));
    project.unjailed("mkdir ~/bin; ln -s $PWD/bin/tool ~/bin/linked").ok();
    project.jailed_with(&["-C", "../earlier"], "true").ok();

    let home = project.home.to_str().unwrap();
    let run = |command: &str| {
        project.global_config(&format!(
            "environment: {{A: {{command: {}}}}}",
            command.replace("HOME", home)
        ));
        let mut run = project.run(&["--rw", "../shared", "-c", "echo $A"]);
        run.env(
            "PATH",
            format!("{home}/project/bin:{home}/shared:{home}/earlier:{home}/bin::/usr/bin"),
        );
        run.env("PYTHONPATH", project.path("python")).outcome()
    };
    for command in [
        "[tool]",
        "[linked]",
        "[bin/tool]",
        "[~/shared/tool]",
        "[HOME/earlier/tool]",
        "[sh, HOME/project/bin/tool]",
        "[env, tool]",
    ] {
        assert_eq!(run(command).says("A is not set").ok(), "", "{command}");
    }
    assert_eq!(run("[python3, -c, print(1)]").ok(), "1");
    assert!(!mark.exists());
    project.write_program("~/bin/own", &script);
    assert_eq!(run("[own]").ok(), "ran");
    assert!(mark.exists());
}

#[test]
fn a_keychain_entry_comes_from_the_secret_service() {
    let project = Project::new();
    project.global_config("environment: {A: {keychain: vis-exa, account: alice}, B: {keychain: plain}, C: {keychain: absent}}");
    let start = rig::START_KEYRING;
    let session = format!(
        "{start}
         printf hers | secret-tool store --label=a service vis-exa account alice
         printf his | secret-tool store --label=b service vis-exa account bob
         printf ours | secret-tool store --label=c service plain
         {} run -c 'echo \"$A|$B|$C|$DBUS_SESSION_BUS_ADDRESS\"'",
        rig::binary().display()
    );
    let outcome = project
        .command("timeout")
        .args(["60", "dbus-run-session", "sh", "-ec", &session])
        .outcome();
    assert_eq!(outcome.says("C is not set").ok(), "hers|ours||");
}

#[cfg(target_os = "linux")]
#[test]
fn a_helper_is_waited_for_where_the_caller_ignores_children() {
    let project = Project::new();
    project.global_config("environment: {WORD: {command: [/bin/echo, heard]}}");
    let run = format!("{} run -c 'echo $WORD'", crate::rig::binary().display());
    assert_eq!(project.unjailed(&format!("env --ignore-signal=CHLD {run}")).ok(), "heard");
}

#[test]
fn a_helper_gets_no_options_that_name_a_writable_path() {
    let project = Project::new();
    declare(&project, &[("SEEN", "echo \"[$OPTIONS]\"")]);
    let (inside, outside) = (project.path("a b.cjs"), project.outside.join("a.cjs"));
    for form in ["--require \"PATH\"", "-v --import=PATH", "-IPATH"] {
        for (path, is_kept) in [(&inside, false), (&outside, true)] {
            let options = form.replace("PATH", path.to_str().unwrap());
            let seen = project.run(&["-c", "echo $SEEN"]).env("OPTIONS", &options).outcome();
            assert_eq!(seen.ok(), format!("[{}]", if is_kept { &options } else { "" }));
        }
    }
}
