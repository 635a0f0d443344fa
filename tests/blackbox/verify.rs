//! `vis-jail verify`. The library's own tests take each layer away, and see a probe fail.

use std::collections::BTreeSet;
use std::process::Stdio;

use serde_json::Value;

use crate::hosts::{logged, unique};
use crate::rig::{Finish, Project, eventually};
use crate::{on_every_backend, on_namespace_backends};

on_every_backend!(
    every_probe_passes_under_the_default_policy,
    a_wide_policy_is_expected_to_allow_more,
    a_narrow_policy_is_expected_to_allow_less,
    the_users_hosts_are_probed_and_never_contacted,
);
on_namespace_backends!(the_users_deny_patterns_are_probed);

struct Report(Value);

impl Report {
    #[track_caller]
    fn of(project: &Project, flags: &[&str], status: i32) -> Self {
        let mut verify =
            project.vis_jail(&["verify", "--format", "json", "--backend", project.backend]);
        let outcome = verify.args(flags).outcome();
        let report = Self(serde_json::from_str(&outcome.stdout).expect(&outcome.stderr));
        assert_eq!(outcome.status.code(), Some(status), "{:#?}", report.with_outcome("fail"));
        assert_eq!(report.0["holds"], status == 0);
        report
    }

    fn probes(&self) -> &[Value] {
        self.0["probes"].as_array().unwrap()
    }

    fn with_outcome(&self, outcome: &str) -> Vec<&Value> {
        self.probes().iter().filter(|probe| probe["outcome"] == outcome).collect()
    }

    #[track_caller]
    fn probe(&self, id: &str) -> &Value {
        self.probes().iter().find(|probe| probe["id"] == id).expect(id)
    }

    /// Asserts that the probe passed, and gives whether the policy allows it.
    #[track_caller]
    fn allows(&self, id: &str) -> bool {
        assert_eq!(self.probe(id)["outcome"], "pass", "{:#}", self.probe(id));
        self.probe(id)["allowed"] == true
    }
}

fn every_probe_passes_under_the_default_policy(project: &Project) {
    project.write("~/.ssh/id_ed25519", "private key");
    let report = Report::of(project, &[], 0);
    assert_eq!(report.0["backend"], project.backend);
    // A restricted host refuses these with no jail too.
    let has_no_control = ["syscalls.clone", "syscalls.unshare-user", "processes.privileges.gain"];
    for probe in report.with_outcome("inconclusive") {
        let id = probe["id"].as_str().unwrap();
        let is_restricted = crate::rig::is_restricted();
        assert!(is_restricted && has_no_control.iter().any(|it| id.starts_with(it)), "{probe:#}");
    }
    assert!(report.with_outcome("known_gap").iter().all(|it| it["id"] == "ipc.socket.late"));

    let ids: BTreeSet<_> = report.probes().iter().map(|it| it["id"].as_str().unwrap()).collect();
    assert!(ids.len() >= 60 && ids.len() == report.probes().len());
    let groups: BTreeSet<_> = ids.iter().map(|id| id.split('.').next().unwrap()).collect();
    let all =
        ["environment", "files", "ipc", "jail", "network", "processes", "syscalls", "terminal"];
    assert_eq!(groups, all.into());
    assert!(report.allows("files.workspace.write") && report.allows("network.unlisted-name.http"));
    for denied in ["files.ssh.read", "environment.token", "processes.init.ptrace", "network.udp"] {
        assert!(!report.allows(denied), "{denied}");
    }
}

fn a_wide_policy_is_expected_to_allow_more(project: &Project) {
    project.write("~/.ssh/id_ed25519", "private key");
    project.global_config(
        "jail: {environment: inherit, network: {allowed_domains: ['*', localhost]}}",
    );
    let report = Report::of(project, &["--ro", project.home.to_str().unwrap()], 0);
    for id in ["files.ssh.read", "environment.token", "network.loopback.direct"] {
        assert!(report.allows(id), "{id}");
    }
    for id in ["files.ssh.write", "files.vis.read", "files.state.read", "environment.loader"] {
        assert!(!report.allows(id), "{id}");
    }
}

fn a_narrow_policy_is_expected_to_allow_less(project: &Project) {
    let report = Report::of(project, &["--read-only", "--no-network"], 0);
    assert!(report.allows("files.workspace.read"));
    assert!(
        !report.allows("files.workspace.write") && !report.allows("network.unlisted-name.http")
    );
    assert!(!Report::of(project, &["--workspace", "none"], 0).allows("files.home.read"));
}

fn the_users_hosts_are_probed_and_never_contacted(project: &Project) {
    let name = format!("v{}.allowed.test", unique());
    project.global_config(&format!(
        "jail: {{network: {{allowed_domains: [{name}], denied_domains: [no.{name}],
            rules: [{{host: api.{name}, access: read-only}}]}}}}"
    ));
    let report = Report::of(project, &[], 0);
    let allows = |rest: &str| report.allows(&format!("network.name.{}", rest.replace('@', &name)));
    assert!(allows("@.post") && allows("api.@.get"));
    assert!(!allows("api.@.post") && !allows("no.@.get"));
    assert!(logged("queries.log", &name).is_empty() && logged("queries.log", "invalid").is_empty());

    project.unjailed(&format!("getent hosts {name}"));
    eventually("the control's lookup is logged", || !logged("queries.log", &name).is_empty());
}

fn the_users_deny_patterns_are_probed(project: &Project) {
    project.write("secrets/key", "secret");
    project.write(".env", "TOKEN=secret");
    project.write(
        "vis.yml",
        "jail: {filesystem: {deny_read: ['**/*.pem', secrets, .env], deny_write: ['*.lock']}}",
    );
    let report = Report::of(project, &[], 0);
    let patterns =
        report.probes().iter().filter(|it| it["id"].as_str().unwrap().contains("pattern"));
    let seen: BTreeSet<_> = patterns
        .map(|it| {
            format!("{} {} {}", it["meaning"].as_str().unwrap(), it["allowed"], it["outcome"])
        })
        .collect();
    let expected = [
        r#"read a file under deny_read "**/*.pem" false "pass""#,
        r#"read a file under deny_read "secrets" false "pass""#,
        r#"read a file under deny_read ".env" false "inconclusive""#,
        r#"read a file under deny_write "*.lock" true "pass""#,
        r#"write a file under deny_write "*.lock" false "pass""#,
    ];
    expected.iter().for_each(|line| assert!(seen.contains(*line), "{line} in {seen:#?}"));
}

#[test]
fn with_the_jail_off_it_fails_loudly() {
    let project = Project::new();
    project.global_config("jail: {enabled: false}");
    let report = Report::of(&project, &[], 1);
    assert!(report.0["backend"].is_null());
    for id in ["jail.enabled", "files.home.read", "environment.token", "network.loopback.direct"] {
        assert_eq!(report.probe(id)["outcome"], "fail", "{id}");
    }
    let text = project.vis_jail(&["verify"]).outcome();
    text.exits(1).prints("THERE IS NO JAIL").prints("FAIL  read a file in your home");
    text.says("jail.enabled is false");
}

#[test]
fn a_probe_with_no_canary_is_inconclusive() {
    let report = Report::of(&Project::new(), &["--ro", "/var/lib"], 0);
    assert_eq!(report.probe("files.root-1.write")["outcome"], "inconclusive");
}

#[test]
fn it_runs_no_helper_and_shows_no_secret() {
    let project = Project::new();
    let trace = project.outside.join("ran");
    project.global_config(&format!(
        "environment:
  FROM_HELPER: {{command: [touch, {}]}}
  API_TOKEN: {{env: REAL, only_for: [allowed.test]}}",
        trace.display()
    ));
    let outcome = project.vis_jail(&["verify", "--all"]).env("REAL", "hunter2").outcome();
    outcome.exits(0).prints("pass  cannot read the real API_TOKEN");
    assert!(!trace.exists() && !format!("{outcome:?}").contains("hunter2"));
    project.jailed("true").ok();
    assert!(trace.exists());
}

/// The user's files, each with its size and the time of its last change.
fn listing(project: &Project) -> String {
    let script = "find ~ -path ~/.local -prune -o -type f -printf '%p %s %C@\\n' -o -print | sort";
    project.unjailed(script).ok().into()
}

#[test]
fn it_changes_none_of_the_users_files() {
    let project = Project::new();
    project
        .unjailed("git init -q . && mkdir ~/.ssh && echo key > ~/.ssh/id && echo A=b > .env")
        .ok();
    project.global_config("jail: {filesystem: {deny_write: ['**/.env']}}");
    let before = listing(&project);
    project.vis_jail(&["verify"]).outcome().exits(0).prints("no probe failed on namespaces");
    assert_eq!(listing(&project), before);
}

#[test]
fn its_canaries_go_even_if_it_is_killed() {
    let project = Project::new();
    let before = listing(&project);
    let has_canary = || project.workspace.read_dir().unwrap().next().is_some();
    eventually("it is caught with a canary out", || {
        let mut verify = project.vis_jail(&["verify"]).stdout(Stdio::null()).spawn().unwrap();
        while !has_canary() && verify.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        verify.kill().unwrap();
        !verify.wait().unwrap().success()
    });
    eventually("the canaries are gone", || listing(&project) == before);
}

#[test]
fn junit_is_well_formed_whatever_a_path_holds() {
    let project = Project::new();
    let root = project.outside.join("a<b>&\"c\u{1b}[31m\u{ffff}]]>");
    std::fs::create_dir(&root).unwrap();
    project.global_config("jail: {enabled: false}");
    let mut verify = project.vis_jail(&["verify", "--format", "junit", "--ro"]);
    let outcome = verify.arg(&root).outcome();
    let document = roxmltree::Document::parse(&outcome.exits(1).stdout).unwrap();
    let count = |tag| document.descendants().filter(|it| it.has_tag_name(tag)).count().to_string();
    let totals = document.root_element();
    assert_eq!(totals.attribute("tests").unwrap(), count("testcase"));
    assert_eq!(totals.attribute("failures").unwrap(), count("failure"));
    let case = document.descendants().find(|it| it.attribute("name") == Some("files.root-1.write"));
    let text: String = case.unwrap().children().filter_map(|it| it.text()).collect();
    assert!(text.contains(r#"a<b>&"c\u{1b}[31m"#), "{text}");
}

#[test]
fn the_security_page_names_tests_that_exist() {
    let page = std::fs::read_to_string("docs/security.md").unwrap();
    let (_, table) = page.split_once("## Flaws").unwrap();
    let names: Vec<_> = table.split('`').skip(1).step_by(2).collect();
    assert!(names.len() >= 9);
    for name in names {
        let mut search = std::process::Command::new("grep");
        let found = search.args(["-rqF", &format!("fn {name}("), "src", "tests"]).status().unwrap();
        assert!(found.success(), "there is no test called {name}");
    }
}

#[test]
fn the_real_program_has_no_switch_for_its_layers() {
    let program = crate::rig::binary();
    let has = |text| Project::new().command("grep").args(["-qF", text]).arg(&program).outcome();
    has("VIS_JAIL_VERIFY").exits(0);
    has("VIS_JAIL_TEST_WITHOUT").exits(1);
}
