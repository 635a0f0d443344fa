//! The Seatbelt profile as `render` prints it, on any system.

#[cfg(target_os = "macos")]
mod enforcement;

use crate::rig::{Finish, Project};

/// The generated rules, without the lines about this machine's own folders, and so without the
/// parentheses that end a line.
fn rendered(project: &Project, flags: &[&str]) -> String {
    let outcome = project.vis_jail(&["render", "seatbelt"]).args(flags).outcome();
    let profile = outcome.ok();
    assert!(profile.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
    assert!(profile.contains("(version 1)\n(deny default)\n") && !profile.contains("(param "));

    let home = project.home.to_str().unwrap();
    let of_the_machine = |line: &&str| line.contains("\"/") || line.contains("\"^/");
    let rules =
        profile[profile.find("(regex \"^/dev/ttys[0-9]+$\"))\n").unwrap()..].lines().skip(1);
    let rules = rules.map(|line| line.replace(home, "~").trim_end_matches(')').to_owned());
    // The name of the project's private folder ends in a hash of its path.
    let without_hash = |line: String| match line.split_once(".v1/project-") {
        Some((start, end)) => format!("{start}.v1/project{}", &end[32..]),
        None => line,
    };
    let kept: Vec<_> = rules.filter(|line| !of_the_machine(&&**line)).map(without_hash).collect();
    kept.join("\n")
}

#[test]
fn a_repository_with_no_config_renders() {
    let project = Project::new();
    project.unjailed("git init -q").ok();
    insta::assert_snapshot!("default", rendered(&project, &[]));
    assert!(!project.path("~/.local").exists(), "rendering creates nothing");
}

#[test]
fn every_kind_of_rule_renders() {
    let project = Project::new();
    project.write("vendor/library", "");
    project.write("app/keys/server.pem", "");
    project.write_program("tool", "");
    project.global_config(
        r#"jail:
  deny_exec: [./tool]
  mach_services: {keychain: true, allow: [com.example.agent]}
  filesystem:
    deny_read: ["**/*.pem", "secrets/*", "!secrets/README"]
    deny_write: ["deploy/{a,b}?", "odd \"name\") \\[1\\]\n\e"]
  network: {allowed_domains: [example.com], inbound_ports: [3000], host_ports: [5432]}
"#,
    );
    insta::assert_snapshot!("everything", rendered(&project, &["--ro", "vendor"]));
}

#[cfg(target_os = "linux")]
#[test]
fn the_backend_is_refused_on_linux() {
    let outcome = Project::on("seatbelt").run(&["--", "echo", "started"]).outcome();
    assert_eq!(outcome.exits(125).says("seatbelt backend on this operating system").stdout, "");
}
