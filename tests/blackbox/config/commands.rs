//! `policy`, `why env`, `init`, `completions`, the schema and the manual.

use std::fs;

use crate::rig::{Finish, Project};

/// The example in the manual, which has every key.
fn example() -> String {
    let manual = fs::read_to_string("docs/configuration.md").unwrap();
    manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap().to_owned()
}

#[test]
fn every_key_reaches_the_policy() {
    let project = Project::new();
    project.global_config(&example());
    project.cli("check").ok();
    for (key, value) in [
        ("jail.enabled", "true"),
        ("jail.environment", "declared"),
        ("jail.keychain", "false"),
        ("jail.mach_services.allow", "com.example.agent"),
        ("jail.deny_exec", "wget"),
        ("jail.profiles", "rust"),
        ("jail.limits.timeout", "10m"),
        ("jail.limits.memory", "4GiB"),
        ("jail.limits.processes", "512"),
        ("jail.limits.open_files", "4096"),
        ("jail.limits.file_size", "10GiB"),
        ("jail.filesystem.allow", "~/reference (read-only, optional, draft: shared)"),
        ("jail.filesystem.deny_read", "!**/.env.example"),
        ("jail.filesystem.deny_write", "deploy/production"),
        ("jail.filesystem.deny_read_from", "~/project/.agentignore"),
        ("jail.filesystem.unprotect", ".git/config"),
        ("jail.filesystem.sockets", "~/.gnupg/S.gpg-agent"),
        ("jail.filesystem.devices", "/dev/kvm"),
        ("jail.network.allowed_domains", "github.com"),
        ("jail.network.allowed_domains", "crates.io"),
        ("jail.network.denied_domains", "gist.github.com"),
        ("jail.network.exclude_domains", "pinned.example"),
        ("jail.network.allow_private", "build.internal"),
        ("jail.network.inbound_ports", "5273"),
        ("jail.network.host_ports", "5432"),
        ("jail.network.rules", "POST /repos/*/*/issues/**"),
        ("environment.STRIPE_KEY", "STRIPE_TEST_KEY"),
        ("environment.EXA_KEY", "alice"),
        ("environment.GITHUB_TOKEN", "only for api.github.com"),
    ] {
        let values = project.setting(key, "");
        assert!(values.iter().any(|found| found.contains(value)), "{key}: {values:?}");
    }
    project
        .cli("policy")
        .prints("API notes; search: false; python_name: docs_path")
        .prints("~/.vis/vis-jail.yml:3");
}

#[test]
fn the_policy_shows_no_value_and_its_hash_follows_its_meaning() {
    let project = Project::new();
    project.global_config(
        "jail: {filesystem: {deny_read: [\"/${MY_TOKEN}\"]}}\n\
         environment: {A: {literal: hunter2}, B: {command: [echo, \"${OWN}\"]}}",
    );
    for format in [&["policy"][..], &["policy", "--json"]] {
        let mut policy = project.vis_jail(format);
        let outcome = policy
            .args(["--env", "C=hunter2"])
            .envs([("OWN", "hunter2"), ("MY_TOKEN", "hunter2")])
            .outcome();
        outcome.exits(0).prints("${OWN}").keeps_quiet_about("hunter2");
    }
    project.global_config("jail: {network: {host_ports: [80]}}");
    assert_eq!(project.policy("")["hash"], project.policy("--vanilla --host-port 80")["hash"]);
    assert_ne!(project.policy("")["hash"], project.policy("--vanilla --host-port 81")["hash"]);
    assert!(!project.path("~/.local").exists(), "looking at a policy writes nothing");
}

#[test]
fn why_env_gives_fixes_that_work() {
    let project = Project::new();
    let why = |flags: &[&str]| {
        project.vis_jail(&["why", "env", "MINE"]).args(flags).env("MINE", "hunter2").outcome()
    };
    why(&[]).exits(1).prints("denied: env MINE").keeps_quiet_about("hunter2");
    let answer: serde_json::Value = serde_json::from_str(&why(&["--json"]).stdout).unwrap();
    why(&answer["fixes"][0].as_str().unwrap().split(' ').collect::<Vec<_>>())
        .exits(0)
        .prints("--env");
    project.global_config(answer["fixes"][1].as_str().unwrap());
    why(&[]).exits(0).prints("vis-jail.yml:1").keeps_quiet_about("hunter2");
}

#[test]
fn colour_needs_a_terminal_and_yields_to_no_color() {
    let project = Project::new();
    let on_terminal = |variables: &str| {
        project.unjailed(&format!(
            "TERM=xterm {variables} script -qec '{} why env PATH' /dev/null",
            crate::rig::binary().display()
        ))
    };
    on_terminal("").exits(0).prints("\x1b[32mallowed");
    on_terminal("NO_COLOR=1").exits(0).keeps_quiet_about("\x1b");
    project.cli("why env PATH").exits(0).keeps_quiet_about("\x1b");
}

#[test]
fn init_writes_a_working_config_and_overwrites_nothing() {
    let project = Project::new();
    project.write("Cargo.toml", "");
    project.write(".git/HEAD", "");
    project.write(".env", "A=b");
    project.write(".env.example", "A=");
    project.write("src/main.rs", "");
    project.cli("init -C src").exits(0).prints("~/project/vis-jail.yml");
    assert!(project.setting("jail.profiles", "--allow-domain a.test").contains(&"rust".into()));
    project.contained("cat .env");
    project.jailed("cat .env.example").ok();

    let written = project.read("vis-jail.yml");
    let schema =
        written.lines().next().unwrap().strip_prefix("# yaml-language-server: $schema=").unwrap();
    assert_eq!(project.read(schema), project.cli("check --schema").stdout);
    project.cli("init").exits(2).says("exists already");
    assert_eq!(project.read("vis-jail.yml"), written);

    let uncommented = written
        .replace("# network:", "network:")
        .replace("# environment:", "environment:")
        .replace("#   ", "  ");
    project.approve("vis-jail.yml", &uncommented);
    assert_eq!(project.setting("jail.network.inbound_ports", ""), ["5173"]);
}

#[test]
fn init_approves_no_file_but_its_own() {
    let project = Project::new();
    project.write("vis.yml", "jail: {enabled: false}");
    project.cli("init").exits(0).prints("vis-jail trust");
    project.cli("policy").exits(2);
}

#[test]
fn the_published_schema_is_current_and_agrees_with_the_reader() {
    let project = Project::new();
    let published = fs::read_to_string("docs/vis-jail.schema.json").unwrap();
    assert!(
        published == project.cli("check --schema").stdout,
        "run: vis-jail check --schema > docs/vis-jail.schema.json"
    );
    project.write("schema.json", published);
    let validate = "import json, jsonschema, yaml; jsonschema.validate(yaml.safe_load(open('given.yml')), json.load(open('schema.json')))";
    for (yaml, valid) in [
        (&*example(), true),
        ("jail:\n  limits:\ntoggles: {a: 1}", true),
        ("jail: {network: {allowed-domains: []}}", false),
        ("jail: {network: {host_ports: [0]}}", false),
        ("workspace: {filesystem: [{id: a}]}", false),
        ("environment: {A: {env: A, literal: b}}", false),
    ] {
        project.write("given.yml", yaml);
        let by_schema = project.command("python3").args(["-c", validate]).outcome();
        assert_eq!(by_schema.status.success(), valid, "{yaml}: {by_schema:#?}");
        assert_eq!(project.cli("check --config given.yml").status.success(), valid, "{yaml}");
    }
}

#[test]
fn completions_complete() {
    let project = Project::new();
    project.write("completions", project.cli("completions bash").ok());
    let script = "source completions; COMP_WORDS=(vis-jail trust --rev); COMP_CWORD=2
        $(complete -p vis-jail | grep -o '_vis[a-z_-]*') vis-jail --rev trust; echo $COMPREPLY";
    assert_eq!(project.command("bash").args(["-c", script]).outcome().ok(), "--revoke");
    project.cli("completions zsh").exits(0).prints("#compdef vis-jail");
    project.cli("completions fish").exits(0).prints("allow-domain");
}

#[test]
fn each_help_has_an_example() {
    let project = Project::new();
    let help = project.cli("--help").stdout;
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed.filter(|command| *command != "help").collect();
    assert!(commands.contains(&"trust"), "{help}");
    for command in commands {
        project
            .cli(&format!("{command} --help"))
            .exits(0)
            .prints("Example")
            .prints(&format!("  vis-jail {command}"));
    }
}
