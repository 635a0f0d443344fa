//! `auto` on hosts that give no namespaces, and what is refused there.

use std::process::Command;

use super::project;
use crate::rig::{self, Finish, Project};

pub(super) fn restricted(project: &Project, host: &str, arguments: &[&str]) -> Command {
    // The whole suite may be on such a host already, and then that one serves.
    if rig::is_restricted() {
        return project.vis_jail(arguments);
    }
    let mut command = project.command(rig::root().join("checkout/tests/rig/restricted"));
    command.env("VIS_JAIL_RIG", rig::root()).arg(host).arg(rig::binary()).args(arguments);
    command
}

#[test]
fn auto_falls_through_and_the_jail_holds() {
    for host in ["docker", "no-user-namespaces", "ubuntu-24.04"] {
        let project = Project::new();
        project.unjailed("git init -q .").ok();
        let key = project.write("~/.ssh/key", "secret");
        let script = format!(
            "echo $HOME; touch made; cat {} || echo > .git/config || curl -sS http://allowed.test/small",
            key.display()
        );
        let outcome = restricted(&project, host, &["run", "-c", &script]).outcome();
        assert!(outcome.ok().ends_with("home.linked\nok"), "{host}: {outcome:?}");
        assert!(project.path("made").exists() && !outcome.stderr.contains("vis-jail:"));
    }
}

#[test]
fn with_no_backend_left_the_part_and_the_fix_are_named() {
    let project = Project::new();
    project.global_config("jail: {filesystem: {deny_read: ['**/.env']}}");
    let outcome = restricted(&project, "docker", &["run", "touch", "started"]).outcome();
    outcome.exits(125).says("deny_read \"**/.env\"").says("vis-jail.yml:1").says("vis-jail doctor");
    assert!(!project.path("started").exists());
}

#[test]
fn hiding_inside_a_writable_folder_is_refused() {
    let project = project();
    project.write_program("tools/deploy", "#!/bin/sh\n");
    project.write(".hidden", "absent.key\n");
    for (yaml, part) in [
        ("filesystem: {deny_read: [absent]}", "deny_read \"absent\""),
        ("filesystem: {deny_read_from: [.hidden]}", ".hidden:1"),
        ("deny_exec: [./tools/deploy]", "tools/deploy"),
    ] {
        project.global_config(&format!("jail: {{{yaml}}}"));
        project.run(&["true"]).outcome().exits(125).says(part).says("fix: ");
        project.run(&["--read-only", "true"]).outcome().ok();
    }
    project.run(&["--ro", "tools", "true"]).outcome().exits(125).says("tools/deploy");
    project.global_config("");
    let home = project.home.to_str().unwrap();
    project.run(&["--rw", home, "true"]).outcome().exits(125).says("grant only the parts of");
}

#[test]
fn one_name_of_a_multi_call_program_cannot_be_denied() {
    let project = project();
    let program = project.write_program("~/bin/box", "#!/bin/sh\n");
    std::os::unix::fs::symlink("box", project.path("~/bin/soft")).unwrap();
    std::fs::hard_link(program, project.path("~/bin/hard")).unwrap();
    let path = format!("{}:/usr/bin:/bin", project.path("~/bin").display());
    for name in ["soft", "hard"] {
        project.global_config(&format!("jail: {{deny_exec: [{name}]}}"));
        project.run(&["true"]).env("PATH", &path).outcome().exits(125).says(name).says("deny_exec");
    }
}

#[test]
fn the_apparmor_profile_names_the_command_as_text() {
    let project = project();
    let copy = project.path("odd \"*/vis-jail");
    std::fs::create_dir(copy.parent().unwrap()).unwrap();
    project.command("cp").arg(rig::binary()).arg(&copy).outcome().ok();
    let profile = project.command(copy).args(["doctor", "--apparmor"]).outcome();
    profile
        .exits(0)
        .prints(r#"/project/odd\x20\x22\x2a/vis-jail" flags=(unconfined)"#)
        .prints("userns,");
}

#[test]
fn init_writes_a_config_that_runs() {
    let project = Project::new();
    restricted(&project, "docker", &["init"]).outcome().exits(0).prints("deny_read");
    assert_eq!(restricted(&project, "docker", &["run", "echo", "ran"]).outcome().ok(), "ran");
    let uncommented = project.read("vis-jail.yml").replace("# filesystem:", "filesystem:");
    project.write("vis-jail.yml", uncommented.replace("#   deny_read", "  deny_read"));
    restricted(&project, "docker", &["run", "true"]).outcome().exits(125).says("**/.env");
}
