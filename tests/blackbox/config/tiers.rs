//! Which files are read, how they merge, and which folder is the workspace.

use super::granting;
use crate::rig::{Finish, Project};

const ALLOWED: &str = "jail.network.allowed_domains";

#[test]
fn later_tiers_win_and_denies_accumulate() {
    let project = Project::new();
    let files = [
        "~/.vis/config.yml",
        "~/.vis/vis-jail.yml",
        "~/.vis/state.yml",
        "vis.yaml",
        "vis-jail.yml",
        ".vis/config.yml",
        "sub/vis.yml",
        "sub/.vis/config.yaml",
        "~/given.yml",
    ];
    project.write("sub/keep", "");
    project.write("~/given.yml", "");
    let flags = "-C sub --config ~/given.yml";
    let mut denied = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let network =
            format!("{{allowed_domains: [a{index}.test], denied_domains: [d{index}.test]}}");
        project.write(file, format!("jail: {{deny_exec: [p{index}], network: {network}}}"));
        project.cli("trust --yes -C sub").ok();
        denied.push(format!("d{index}.test"));
        assert_eq!(project.setting(ALLOWED, flags), [format!("a{index}.test")], "{file}");
        assert_eq!(project.setting("jail.network.denied_domains", flags), denied);
        assert_eq!(project.setting("jail.deny_exec", flags).len(), index + 1);
    }
    assert_eq!(
        project.setting(ALLOWED, &format!("{flags} --allow-domain f.test")),
        ["a8.test", "f.test"]
    );
    assert_eq!(project.setting(ALLOWED, "--no-project"), ["a2.test"]);
    assert_eq!(project.setting("jail.deny_exec", "--no-global"), ["p3", "p4", "p5"]);
    assert_eq!(project.setting(ALLOWED, "--vanilla"), ["(every public host)"]);
    assert_eq!(project.setting(ALLOWED, "--vanilla --allow-domain f.test"), ["f.test"]);
    assert_eq!(project.setting(ALLOWED, "--no-network --profile rust"), ["(no host)"]);
}

#[test]
fn maps_merge_and_an_entry_is_replaced_whole() {
    let project = Project::new();
    project.global_config(
        "jail: {limits: {timeout: 10m, memory: 4GiB}}\n\
         environment: {A: {keychain: item, account: me}, B: {env: B}}",
    );
    project.write("~/.vis/state.yml", "environment: {B: bare, C: {env: C}}");
    project.write("vis.yml", "jail: {limits: {memory: 1G}}\nenvironment: {A: {literal: x}}");
    assert_eq!(project.setting("jail.limits.timeout", ""), ["10m"]);
    assert_eq!(project.setting("jail.limits.memory", ""), ["1GiB"]);
    assert_eq!(project.setting("environment.A", ""), ["a literal value"]);
    assert_eq!(project.setting("environment.B", ""), ["your variable B"]);
    assert!(project.setting("environment.C", "").is_empty());
}

#[test]
fn two_spellings_of_a_tier_are_an_error() {
    for (one, other) in [
        ("vis.yml", "vis.yaml"),
        ("~/.vis/config.yml", "~/.vis/vis.yml"),
        (".vis/config.yml", ".vis/config.yaml"),
    ] {
        let project = Project::new();
        project.write(one, "");
        project.cli("check").ok();
        project.write(other, "");
        project.cli("check").exits(2).says("is the same tier");
        project.cli("check --vanilla").ok();
    }
}

#[test]
fn the_workspace_is_the_nearest_project() {
    let project = Project::new();
    project.write("a/b/c/keep", "");
    project.write("~/.git/HEAD", "");
    project.write("~/vis.yml", "not: [read");
    let workspace = |flags| project.setting("workspace", flags).concat();
    assert_eq!(workspace("-C a/b/c"), "~/project/a/b/c (read-write)");
    project.write(".git/HEAD", "");
    assert_eq!(workspace("-C a/b/c"), "~/project (read-write)");
    project.write("a/.vis/config.yml", "");
    assert_eq!(workspace("-C a/b/c --read-only"), "~/project/a (read-only)");
    assert_eq!(workspace("-C a/b --workspace .."), "~/project/a (read-write)");
    assert_eq!(workspace("--workspace none"), "none");
}

#[test]
fn the_home_directory_and_what_holds_it_are_refused_as_a_workspace() {
    let project = Project::new();
    for flags in ["-C ..", "-C ../..", "-C /", "--workspace ~"] {
        project
            .cli(&format!("policy {flags}"))
            .exits(2)
            .says("home directory")
            .says("--workspace none");
    }
    project.cli("policy -C .. --workspace none").ok();
    project.cli("policy -C missing").exits(2).says("No such file");
}

#[test]
fn a_named_workspace_brings_its_own_restrictions() {
    let project = Project::new();
    project.write("~/other/vis.yml", "jail: {deny_exec: [wget]}");
    assert_eq!(project.setting("jail.deny_exec", "--workspace ../other"), ["wget"]);
}

#[test]
fn a_subfolder_keeps_the_policy_anchored_at_its_project() {
    let project = Project::new();
    project.write("vis.yml", "jail: {filesystem: {deny_read: [src/key]}}");
    project.write("src/key", "secret");
    project.contained_with(&["-C", "src"], &format!("cat {}/src/key", project.workspace.display()));
}

#[test]
fn when_decides_which_roots_apply() {
    let project = Project::new();
    project.write("~/present", "");
    project.global_config(
        "workspace:\n  filesystem:\n\
         \x20   - {id: a, path: /a, when: {os: [linux, macos], exists: ~/present}}\n\
         \x20   - {id: b, path: /b, when: {os: windows}}\n\
         \x20   - {id: c, path: /c, when: {exists: ~/absent}}\n\
         \x20   - {id: d, path: /d}\n\
         jail: {filesystem: {allow: [a, b, c]}}",
    );
    assert_eq!(
        project.setting("jail.filesystem.allow", "--ro ../e"),
        ["/a (read-write)", "~/e (read-only)"]
    );
    project.cli("check").exits(0).prints("nothing allows the root \"d\"");
}

#[test]
fn an_unknown_id_fails_check_and_only_warns_a_run() {
    let project = Project::new();
    project.global_config(&granting("/usr/share", "ro").replace("[data]", "[data, dtaa]"));
    project.cli("check").exits(2).says("has no id \"dtaa\", did you mean \"data\"?");
    project.jailed("true").exits(0).says("has no id \"dtaa\"");
}

#[test]
fn a_variable_is_filled_in_once() {
    let project = Project::new();
    project.global_config(&granting("${ROOT}/$PLAIN", "ro"));
    let policy =
        |value| project.vis_jail(&["policy"]).env("ROOT", value).env("PLAIN", "no").outcome();
    policy("/srv/${PLAIN}").exits(0).prints("/srv/${PLAIN}/$PLAIN (read-only)");
    policy("").exits(0).says("is dropped: ${ROOT} is not set").keeps_quiet_about("read-only");
}

#[test]
fn an_unset_variable_drops_a_grant_and_fails_a_restriction() {
    let project = Project::new();
    project.global_config(
        "jail: {network: {allowed_domains: [\"${X}\"], host_ports: [\"${X}\", 80]}}",
    );
    assert_eq!(project.setting(ALLOWED, ""), ["(no host)"]);
    assert_eq!(project.setting("jail.network.host_ports", ""), ["80"]);
    for restriction in [
        "jail: {filesystem: {deny_read: [\"${X}/key\"]}}",
        "jail: {network: {denied_domains: [\"${X}\"]}}",
        "jail: {network: {rules: [{host: \"${X}\", access: none}]}}",
        "jail: {limits: {memory: \"${X}\"}}",
        "jail: {profiles: [\"${X}\"]}",
        "environment: {A: {env: B, only_for: [\"${X}\"]}}",
    ] {
        project.global_config(restriction);
        project.cli("policy").exits(2).says("${X} is not set");
    }
}

#[test]
fn bad_flags_are_all_reported() {
    let project = Project::new();
    let outcome = project.cli("policy --home ../x --port 0 --profile nosuch --allow-domain https://a.test/ --env LD_PRELOAD=x --config absent.yml");
    for flag in
        ["--home:", "--port:", "--profile:", "--allow-domain:", "--env: LD_PRELOAD", "absent.yml"]
    {
        outcome.exits(2).says(flag);
    }
}
