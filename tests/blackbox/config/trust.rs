//! Approval, the ceiling, and the store.

use super::{catalog, granting};
use crate::rig::{self, Finish, Project};

/// A strict global config, against which each of `WIDENINGS` widens.
pub(super) const STRICT: &str = "\
workspace: {filesystem: [{id: docs, path: /usr/share/doc, access: ro}, {id: spare, path: /srv}]}
jail:
  limits: {timeout: 10m}
  filesystem: {allow: [docs]}
  network:
    allowed_domains: [a.test, b.test]
    rules: [{host: a.test, access: read-only, ports: [443]}]
environment:
  API_TOKEN: {env: REAL, only_for: [a.test]}
";

/// Each kind of widening, and a word that its description must have.
pub(super) const WIDENINGS: &[(&str, &str)] = &[
    ("jail: {enabled: false}", "no jail at all"),
    ("jail: {environment: inherit}", "all your variables"),
    ("jail: {keychain: true}", "keychain"),
    ("jail: {mach_services: {keychain: true}}", "keychain"),
    ("jail: {mach_services: {allow: [com.example.x]}}", "com.example.x"),
    ("jail: {profiles: [ssh]}", "ssh"),
    ("jail: {profiles: [rust]}", "crates.io"),
    ("jail: {limits: {timeout: 1h}}", "timeout"),
    ("jail: {filesystem: {allow: [docs, spare]}}", "/srv"),
    ("workspace: {filesystem: [{id: docs, path: /usr/share/doc}]}", "read-write"),
    ("workspace: {filesystem: [{id: docs, path: ~/.ssh, access: ro}]}", ".ssh"),
    ("jail: {filesystem: {unprotect: [.git/hooks]}}", ".git/hooks"),
    ("jail: {filesystem: {sockets: [~/agent.sock]}}", "agent.sock"),
    ("jail: {filesystem: {devices: [/dev/kvm]}}", "/dev/kvm"),
    ("jail: {network: {allowed_domains: [a.test, c.test]}}", "c.test"),
    ("jail: {network: {allow_private: true}}", "private"),
    ("jail: {network: {inbound_ports: [8080]}}", "8080"),
    ("jail: {network: {host_ports: [5432]}}", "5432"),
    ("jail: {network: {rules: []}}", "a.test"),
    (
        "jail: {network: {rules: [{host: a.test, access: ro, methods: [PUT], ports: [443]}]}}",
        "a.test",
    ),
    ("jail: {network: {rules: [{host: a.test, access: ro, ports: [443, 22]}]}}", "a.test"),
    ("environment: {A: {env: REAL}}", "your variable REAL"),
    ("environment: {A: {dotenv: B}}", "dotenv"),
    ("environment: {A: {keychain: item}}", "keychain item"),
    ("environment: {A: {command: [id]}}", "host command"),
    ("environment: {A: {literal: \"${REAL}\"}}", "${REAL}"),
    ("environment: {API_TOKEN: {env: REAL}}", "in place of"),
    ("environment: {API_TOKEN: {env: REAL, only_for: [b.test]}}", "b.test"),
];

#[test]
fn each_widening_needs_approval() {
    let project = Project::new();
    project.global_config(STRICT);
    for (yaml, word) in WIDENINGS {
        project.write("vis.yml", yaml);
        project
            .run(&["echo", "ran"])
            .outcome()
            .exits(2)
            .says(word)
            .says("vis-jail trust")
            .keeps_quiet_about("ran\n");
        project.cli("check").exits(0).prints(word);
        project.cli("trust").exits(2).prints(word).says("--yes");
        project.cli("trust --yes").exits(0).prints(word);
        project.cli("policy").ok();
    }
}

#[test]
fn narrowing_needs_none() {
    let project = Project::new();
    project.global_config(STRICT);
    for yaml in [
        STRICT,
        "jail: {enabled: true, environment: declared, keychain: false, deny_exec: [wget]}",
        "jail: {limits: {timeout: 1m, memory: 1G}}",
        "jail: {filesystem: {allow: [], deny_read: [\"**/.env*\", \"!.env.example\"], deny_write: [src]}}",
        "jail: {network: {allowed_domains: [www.a.test], denied_domains: [b.test]}}",
        "jail: {network: {rules: [{host: a.test, access: none, ports: [443]}]}}",
        "environment: {MODE: {literal: test}}",
    ] {
        project.write("vis.yml", yaml);
        project.cli("policy").ok();
        project.cli("trust").exits(0).prints("needs no approval");
    }
}

#[test]
fn rules_too_many_to_compare_count_as_widening() {
    let project = Project::new();
    let rules: String =
        (1..5000).map(|n| format!("{{host: h{n}.a.test, ports: [{n}]}},")).collect();
    project.write("vis.yml", format!("jail: {{network: {{rules: [{rules}]}}}}"));
    project.cli("policy").ok();
    project.global_config(STRICT);
    project.cli("policy").exits(2).says("too many to compare");
}

#[test]
fn patterns_too_many_to_compare_count_as_widening() {
    let project = Project::new();
    let hosts = |word| (0..5000).map(|n| format!("{word}{n}.test,")).collect::<String>();
    let lists = format!("allowed_domains: [{}], denied_domains: [{}]", hosts("a"), hosts("d"));
    project.write("vis.yml", format!("jail: {{network: {{{lists}}}}}"));
    project.cli("policy").exits(2).says("too many to compare");
}

#[test]
fn a_project_cannot_stall_the_comparison_of_its_own_files() {
    let rule = |keys: String| format!("rules: [{{host: a.test, {keys}}}]");
    let long =
        |end| rule(format!("allow: [{{method: POST, path: /{}{end}}}]", "a".repeat(400_000)));
    let numbers = |each: fn(u32) -> String| (1..30_000).map(each).collect::<String>();
    let denies = format!("denied_domains: [{}], ", numbers(|n| format!("d{n}.test,")));
    let ports = rule(format!("access: ro, ports: [{}]", numbers(|n| format!("{n},"))));
    let rules = format!(
        "rules: [{}]",
        (0..1000).map(|n| format!("{{host: r{n}.test, access: ro}},")).collect::<String>()
    );
    for (first, second) in [
        (long('x'), long('y')),
        (denies.clone() + &rule("access: ro".into()), ports),
        (rules, denies.replace("denied", "exclude")),
    ] {
        let project = Project::new();
        project.write("vis.yml", format!("jail: {{network: {{{first}}}}}"));
        project.write("vis-jail.yml", format!("jail: {{network: {{{second}}}}}"));
        project.cli("policy").exits(2).says("too many to compare");
    }
}

#[test]
fn a_long_rule_is_not_repeated_for_each_finding() {
    let project = Project::new();
    let long = format!("{{method: POST, path: /{}}}", "a".repeat(100_000));
    let ports: String = (1..2000).map(|n| format!("{n},")).collect();
    let names: String = (0..30).map(|n| format!("{{host: r{n}.test, access: ro}},")).collect();
    for (host, later) in
        [("a.test", format!("{{host: a.test, ports: [{ports}]}}")), ("203.0.113.1", names)]
    {
        project.write(
            "vis.yml",
            format!("jail: {{network: {{rules: [{{host: {host}, allow: [{long}]}}]}}}}"),
        );
        project.write("vis-jail.yml", format!("jail: {{network: {{rules: [{later}]}}}}"));
        let limited = format!("ulimit -d 100000; {} policy", crate::rig::binary().display());
        assert!(project.unjailed(&limited).exits(2).says("not approved").stderr.len() < 300_000);
    }
}

#[test]
fn approval_pins_the_path_and_the_three_blocks() {
    let project = Project::new();
    project.write("~/data/file", "content");
    let yaml = granting("~/data", "ro");
    project.approve("vis.yml", &yaml);
    project.write("vis.yml", format!("# a comment\n{yaml}toggles: {{a: true}}\n"));
    assert_eq!(project.jailed("cat ~/data/file").ok(), "content");

    project.write("~/copy/vis.yml", &yaml);
    project.cli("policy -C ../copy").exits(2).says("not approved");
    project.write("vis.yml", granting("~/data", "rw"));
    project.cli("policy").exits(2).says("read-write access");
    // An anchor in another block is part of the block that uses it.
    project.approve("vis.yml", "tools: &port 80\njail: {network: {host_ports: [*port]}}");
    project.write("vis.yml", "tools: &port 22\njail: {network: {host_ports: [*port]}}");
    project.cli("policy").exits(2).says("22");
}

#[test]
fn approval_is_listed_and_revoked() {
    let project = Project::new();
    project.approve(".vis/config.yml", "jail: {keychain: true}");
    project.write("~/other/vis.yml", "jail: {keychain: true}");
    project.cli("trust --yes -C ../other").ok();
    project.cli("trust").exits(0).prints("Already approved");
    assert_eq!(project.cli("trust --list").ok().lines().count(), 2);
    project.cli("trust --revoke").exits(0).prints("Revoked ~/project/.vis/config.yml");
    project.cli("policy").exits(2);
    assert_eq!(project.cli("trust --list").ok(), project.path("~/other/vis.yml").to_str().unwrap());
}

#[test]
fn a_hash_approves_just_that_content_in_any_checkout() {
    let (laptop, ci) = (Project::new(), Project::new());
    laptop.write("vis.yml", "environment: {WHO: {env: USER}}");
    let shown = laptop.cli("trust");
    let hash = shown.stdout.split_whitespace().last().unwrap();
    ci.write("vis.yml", laptop.read("vis.yml"));
    assert_eq!(ci.jailed_with(&["--trust", hash], "echo $WHO").ok(), "tester");
    ci.cli("policy").exits(2);
    ci.write("vis-jail.yml", "jail: {keychain: true}");
    ci.run(&["--trust", hash, "true"]).outcome().exits(2).says("do not have the hash");
}

#[test]
fn a_run_on_a_terminal_offers_approval() {
    let project = Project::new();
    project.write("vis.yml", "environment: {WHO: {env: USER}}");
    let answering = |answer: &str| {
        let wait = "timeout 30 sh -c 'until grep -qs Approve. ~/screen; do sleep 0.02; done'";
        let run = format!("{} run printenv WHO", rig::binary().display());
        project.unjailed(&format!(
            "rm -f ~/screen; ({wait}; echo {answer}) | timeout 30 script -qefc '{run}' ~/screen"
        ))
    };
    answering("").exits(2).prints("your variable USER").prints("not approved");
    project.unjailed(&format!("echo y | {} run true", rig::binary().display())).exits(2);
    answering("y").exits(0).prints("tester\r");
    project.cli("policy").ok();
}

#[test]
fn no_helper_runs_before_approval() {
    let project = Project::new();
    let mark = project.path("~/mark");
    project
        .write("vis.yml", format!("environment: {{A: {{command: [touch, {}]}}}}", mark.display()));
    for command in
        ["run true", "check", "policy", "why env A", "trust", "trust --yes", "policy", "why env A"]
    {
        project.cli(command);
        assert!(!mark.exists(), "{command}");
    }
    project.jailed("true").ok();
    assert!(mark.exists());
}

#[test]
fn a_global_enabled_true_is_a_ceiling() {
    let project = Project::new();
    project.global_config(STRICT);
    for (yaml, word) in WIDENINGS {
        project.write("~/.vis/state.yml", "");
        project.approve("vis.yml", yaml);
        project.write("~/.vis/state.yml", "jail: {enabled: true}");
        if yaml.starts_with("environment") {
            project.cli("policy").ok();
        } else {
            project.cli("policy").exits(2).says("ceiling").says(word);
            project.cli("trust --yes").exits(2).says("ceiling");
            // The user's own word goes beyond it.
            project.cli("policy --config vis.yml").ok();
        }
    }
}

#[test]
fn a_file_cannot_widen_through_a_higher_tier() {
    let project = Project::new();
    project.global_config(&catalog("/usr/share/doc", "ro"));
    project.write("~/allow.yml", "jail: {filesystem: {allow: [data]}}");
    project.approve(".vis/config.yml", &project.read("~/allow.yml"));
    project.write("vis.yml", catalog("~/.ssh", "ro"));
    project.cli("policy").exits(2).says(".ssh");

    std::fs::remove_file(project.path(".vis/config.yml")).unwrap();
    project.cli("policy").ok();
    project.cli("trust").prints(".ssh, read-only");
    project.cli("policy --config ~/allow.yml").exits(2).says(".ssh");

    project.write("vis.yml", "jail: {network: {allowed_domains: [theirs.test]}}");
    project.cli("policy").ok();
    project.cli("policy --allow-domain mine.test").exits(2).says("theirs.test");
    project.cli("trust --yes").ok();
    assert_eq!(
        project.setting("jail.network.allowed_domains", "--allow-domain mine.test"),
        ["theirs.test", "mine.test"]
    );
}

#[test]
fn concurrent_approvals_and_runs_lose_nothing() {
    let project = Project::new();
    let mut children = Vec::new();
    for index in 0..16 {
        project.write(format!("~/p{index}/vis.yml"), "jail: {keychain: true}");
        project.write(format!("~/q{index}/vis.yml"), "");
        let (approved, used) = (format!("../p{index}"), format!("../q{index}"));
        for arguments in [["trust", "-C", &approved, "--yes"], ["run", "-C", &used, "true"]] {
            children.push(
                project.vis_jail(&arguments).stdout(std::process::Stdio::null()).spawn().unwrap(),
            );
        }
    }
    assert!(
        children
            .iter_mut()
            .map(|child| child.wait().unwrap())
            .filter(|status| status.success())
            .count()
            == 32
    );
    assert_eq!(project.cli("trust --list").ok().lines().count(), 16);
}

#[test]
fn a_store_of_another_version_is_refused_and_kept() {
    let project = Project::new();
    let store = "~/.local/state/vis-jail/trust";
    project.approve("vis.yml", "jail: {keychain: true}");
    let newer = project.read(store).replace("trust 1", "trust 2");
    project.write(store, &newer);
    project.cli("trust --yes").exits(125).says("newer version");
    assert_eq!(project.read(store), newer);
}
