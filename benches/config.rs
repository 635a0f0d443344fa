//! What config files cost to load, and how that grows.
//!
//! `cargo bench --bench config`

#[path = "../tests/rig/mod.rs"]
mod rig;

use std::time::{Duration, Instant};

use rig::timing::medians;
use rig::{Finish, Project};
use vis_jail::config::Loader;

const GLOBAL: &str = "\
default_provider: acme
providers:
  - {id: acme, base_url: \"https://api.acme.test/v1\", models: [{name: large}, {name: small}]}
workspace:
  filesystem:
    - {id: docs, path: /usr/share/doc, access: read-only, description: Manuals}
jail:
  network: {allowed_domains: [github.com, pypi.org, crates.io], denied_domains: [gist.github.com]}
";

fn main() {
    if std::env::args().any(|argument| argument == "--once") {
        let started = Instant::now();
        drop(Loader::new().load().unwrap());
        return println!("{}", started.elapsed().as_nanos());
    }
    let (bare, approved, narrowing) = (Project::on("namespaces"), tiered(), tiered());
    approved.write("vis-jail.yml", "environment: {CI: {env: CI}}");
    approved.vis_jail(&["trust", "--yes"]).outcome().ok();
    let projects = [
        ("no files", &bare),
        ("four tiers, narrowing", &narrowing),
        ("four tiers, approved", &approved),
    ];

    println!("{:<24}{:>12}", "", "cold load");
    let loads = medians(201, &projects.map(|(_, project)| move || cold_load(project)));
    for ((name, _), load) in projects.iter().zip(loads) {
        println!("{name:<24}{load:>12.0?}");
    }
    growth();
}

fn tiered() -> Project {
    let project = Project::on("namespaces");
    project.write("~/.vis/config.yml", GLOBAL);
    project
        .write("~/.vis/state.yml", "toggles: {introspection: true}\ntui_settings: {theme: dark}\n");
    project.write("vis.yml", "jail:\n  network:\n    allowed_domains: [github.com, pypi.org]\n");
    project.write(".vis/config.yml", "environment:\n  MODE: {literal: test}\n");
    project.write(".env", (0..20).map(|n| format!("NAME_{n}=value {n}\n")).collect::<String>());
    project
}

/// In a fresh process, as a launch has it.
fn cold_load(project: &Project) -> Duration {
    let outcome = project.command(std::env::current_exe().unwrap()).arg("--once").outcome();
    Duration::from_nanos(outcome.ok().parse().unwrap())
}

/// A project that repeats a large global config, so that every item is read twice and compared.
fn growth() {
    println!("\nhosts, roots and denies   load");
    for count in [100, 1_000, 10_000] {
        let list =
            |count, item: fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
        let yaml = format!(
            "workspace: {{filesystem: [{}]}}\n\
             jail: {{filesystem: {{allow: [{}], deny_read: [{}]}}, network: {{allowed_domains: [{}]}}}}",
            list(count / 20, |n| format!("{{id: r{n}, path: /srv/{n}}}")),
            list(count / 20, |n| format!("r{n}")),
            list(count / 20, |n| format!("secret{n}")),
            list(count, |n| format!("host{n}.test")),
        );
        let project = Project::new();
        project.global_config(&yaml);
        project.write("vis.yml", yaml);
        let load = (0..5).map(|_| cold_load(&project)).min().unwrap();
        println!("{count:>6}, {0:>3} and {0:>3} {load:>11.2?}", count / 20);
    }
}
