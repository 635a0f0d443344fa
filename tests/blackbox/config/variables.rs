//! Which variables a command gets, from the launcher, dotenv files, entries and flags.

use crate::rig::{Finish, Outcome, Project};

/// `printenv` in the jail, with these variables in the launcher.
fn printenv(project: &Project, flags: &[&str], own: &[(&str, &str)]) -> Outcome {
    project.run(flags).arg("printenv").envs(own.iter().copied()).outcome()
}

#[track_caller]
fn value<'a>(outcome: &'a Outcome, name: &str) -> Option<&'a str> {
    outcome.ok().lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
}

#[test]
fn each_mode_passes_its_own_classes() {
    let own = [
        ("LC_TIME", "C"),
        ("AMBIENT", "x"),
        ("NODE_OPTIONS", "x"),
        ("LD_BIND_NOW", "1"),
        ("PERL5OPT", "x"),
        ("ftp_proxy", "x"),
    ];
    for (yaml, passed) in [
        ("", &["LC_TIME"][..]),
        ("jail: {environment: inherit}", &["LC_TIME", "AMBIENT"]),
        ("jail: {enabled: false}", &["LC_TIME", "AMBIENT", "ftp_proxy"]),
        ("environment: {NODE_OPTIONS: {env: NODE_OPTIONS}}", &["LC_TIME", "NODE_OPTIONS"]),
    ] {
        let project = Project::new();
        project.global_config(yaml);
        let seen = printenv(&project, &[], &own);
        for (name, _) in own {
            assert_eq!(
                value(&seen, name).is_some(),
                passed.contains(&name),
                "{name} under {yaml:?}"
            );
            let why = project.vis_jail(&["why", "env", name]).envs(own).outcome();
            why.exits(if passed.contains(&name) { 0 } else { 1 });
        }
    }
}

#[test]
fn higher_sources_win() {
    let project = Project::new();
    project.global_config("jail: {environment: inherit}");
    project.write("vis.yml", "environment: {A: {literal: entry}, B: {literal: entry}}");
    project.write(".env", "A=env\nB=env\nC=env");
    project.write(".env.local", "A=local\nB=local\nC=local\nD=local");
    let own = ["A", "B", "C", "D", "E"].map(|name| (name, "own"));
    let seen = printenv(&project, &["--env", "A=fl=ag", "--env", "VIS_JAIL=0"], &own);
    let values = ["A", "B", "C", "D", "E", "VIS_JAIL"].map(|name| value(&seen, name).unwrap());
    assert_eq!(values, ["fl=ag", "entry", "env", "local", "own", "1"]);
    assert_eq!(value(&printenv(&project, &["--no-dotenv"], &own), "C"), Some("own"));
    assert_eq!(value(&printenv(&project, &["--env", "B"], &own), "B"), Some("own"));
    project.cli("why env D").exits(0).prints(".env.local:4").keeps_quiet_about("=local");
}

#[test]
fn a_declared_name_never_falls_back() {
    let project = Project::new();
    project.approve(
        "vis.yml",
        "jail: {environment: inherit}\nenvironment:\n  A: {env: ABSENT}\n  B: {literal: \"\"}\n  \
         C: {dotenv: ABSENT}\n  D: {literal: \"${ABSENT}\"}\n  F: {literal: 1.10}",
    );
    project.write(".env", "A=env\nB=env\nC=env\nD=env\nE=");
    let names = ["A", "B", "C", "D", "E"];
    let seen = printenv(&project, &[], &names.map(|name| (name, "own")));
    assert_eq!(names.map(|name| value(&seen, name)), [None; 5]);
    assert_eq!(value(&seen, "F"), Some("1.10"));
    project.cli("why env A").exits(1).prints("never falls back").prints("vis.yml:3");
}

#[test]
fn dotenv_files_load_only_beside_a_config_file() {
    let project = Project::new();
    project.write(".env", "A=b");
    project.write(".env.local/bin/activate", "");
    project.write(".git/HEAD", "");
    project.write("src/keep", "");
    assert_eq!(value(&printenv(&project, &[], &[]), "A"), None);
    project.write("vis.yml", "");
    let seen = printenv(&project, &["-C", "src"], &[]);
    assert_eq!((value(&seen, "A"), &*seen.stderr), (Some("b"), ""));
    assert_eq!(value(&printenv(&project, &["--no-project"], &[]), "A"), None);
}

#[test]
fn a_dotenv_file_gives_the_same_values_however_it_was_saved() {
    let project = Project::new();
    project.write("vis.yml", "");
    let clean = "A=zażółć gęślą\nB=\"two\nlines\"\nC=$USER\n";
    for form in [
        clean.to_owned(),
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('=', " = ").trim_end().to_owned(),
        "# note\n\nexport A='zażółć gęślą' # note\n\tB=\"two\\nlines\"\nC=\"$USER\"  \n".to_owned(),
        format!("---\n{clean}"),
    ] {
        project.write(".env", &form);
        assert_eq!(
            project.jailed("echo \"$A|$B|$C\"").ok(),
            "zażółć gęślą|two\nlines|$USER",
            "{form:?}"
        );
    }
    project.write(".env", clean.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    project.jailed("true").exits(0).says("UTF-16");
}

#[test]
fn a_bad_dotenv_line_is_named_by_its_number_alone() {
    let project = Project::new();
    project.write("vis.yml", "");
    project.write(".env", "hunter2 is my password\nLD_PRELOAD=hunter2\nNODE_OPTIONS=--fine\n");
    let seen = printenv(&project, &[], &[]);
    seen.says(".env:1: the line is skipped")
        .says(".env:2: LD_PRELOAD is dropped")
        .keeps_quiet_about("hunter2");
    assert_eq!(value(&seen, "NODE_OPTIONS"), Some("--fine"));
}

#[test]
fn a_denied_dotenv_file_is_read_only_for_an_approved_entry() {
    let project = Project::new();
    project.write(".env", "TEST_KEY=test\nLIVE_KEY=hunter2");
    project.approve(
        "vis.yml",
        "jail: {filesystem: {deny_read: [.env]}}\nenvironment: {STRIPE_KEY: {dotenv: TEST_KEY}}",
    );
    let seen = printenv(&project, &[], &[]);
    assert_eq!(value(seen.keeps_quiet_about("hunter2"), "STRIPE_KEY"), Some("test"));
    project
        .cli("why env LIVE_KEY")
        .exits(1)
        .prints("{dotenv: LIVE_KEY}")
        .keeps_quiet_about("hunter2");
}

#[test]
fn the_source_of_an_only_for_entry_stays_outside() {
    let project = Project::new();
    project.write(".env", "FILED=hunter2");
    project.approve(
        "vis.yml",
        "jail: {environment: inherit}\n\
         environment: {A: {env: OWN, only_for: [a.test]}, B: {dotenv: FILED, only_for: [a.test]}}",
    );
    let seen = printenv(&project, &[], &[("OWN", "hunter2")]);
    seen.keeps_quiet_about("hunter2");
    assert!(value(&seen, "A").is_some() && value(&seen, "B").is_some());
}

#[test]
fn values_stay_out_of_argv_and_files() {
    let project = Project::new();
    project.write(".env", "FILED=hunter2");
    project.approve("vis.yml", "environment: {A: {env: OWN}}");
    // Waits in the jail while the test reads every command line from outside.
    let script =
        "test \"$A\" = \"$FILED\" && touch ready && until test -e done; do sleep 0.02; done";
    for backend in ["namespaces", "bwrap"] {
        let mut run = project.vis_jail(&["run", "--backend", backend, "-c", script]);
        let mut child = run.env("OWN", "hunter2").spawn().unwrap();
        crate::rig::eventually("the command runs", || project.path("ready").exists());
        let lines =
            project.unjailed("cat /proc/[0-9]*/cmdline; grep -rs hunter[2] ~/.local; touch done");
        lines.prints("until test -e done").keeps_quiet_about("hunter2");
        assert!(child.wait().unwrap().success());
        project.unjailed("rm ready done").ok();
    }
}
