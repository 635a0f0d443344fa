//! What it costs to start a command: `cargo bench --bench launch`.
//!
//! Peers on `PATH` take part. The first table is also drawn as a chart, in the temp folder.

mod chart;
#[path = "../../tests/rig/hosts.rs"]
mod hosts;
#[path = "../network/peers.rs"]
mod peers;
#[path = "../../tests/rig/mod.rs"]
mod rig;

use std::process::Command;
use std::time::Duration;

use rig::timing::{shuffled_medians, time_command, timed};
use rig::{Finish, Project};
use vis_jail::Backend;

const ROUNDS: usize = 101;
const BARE: &str = "bare bubblewrap";

type Case<'a> = (String, Box<dyn Fn() -> Duration + 'a>);

fn main() {
    let launches = against_peers(false);
    let chart = std::env::temp_dir().join("vis-jail-launch.svg");
    std::fs::write(&chart, chart::draw(&launches)).unwrap();
    println!("drawn in {}", chart.display());
    against_peers(true);
    usual_policies();
    other_backends_and_sizes();
    library();
    other_commands();
    many_at_once();
    a_build();
}

/// A git repository, as most workspaces are.
fn repository(backend: &'static str) -> Project {
    let project = Project::on(backend);
    project.unjailed("git init -q .").ok();
    project
}

fn backends() -> impl Iterator<Item = &'static str> {
    Backend::ALL.iter().filter(|backend| backend.is_native()).map(|backend| backend.name())
}

/// The kernel takes the last case's namespaces down in the background, so each waits for that.
fn case<'a>(name: impl Into<String>, command: Command) -> Case<'a> {
    let command = std::cell::RefCell::new(command);
    let run = move || {
        std::thread::sleep(Duration::from_millis(15));
        time_command(&mut command.borrow_mut())
    };
    (name.into(), Box::new(run))
}

fn bare_bubblewrap<'a>(project: &Project) -> Case<'a> {
    let mut bwrap = project.command("/usr/bin/bwrap");
    bwrap.args("--unshare-all --ro-bind / / --proc /proc --dev /dev /bin/true".split(' '));
    case(BARE, bwrap)
}

/// Prints each case's median, and its ratio to the first's.
fn table(title: &str, rounds: usize, cases: Vec<Case<'_>>) -> Vec<(String, Duration)> {
    let (names, cases): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let times = shuffled_medians(rounds, &cases);
    println!("\n{title}");
    for (name, time) in names.iter().zip(&times) {
        let (milliseconds, ratio) = (time.as_secs_f64() * 1e3, time.div_duration_f64(times[0]));
        println!("  {name:<44}{milliseconds:>9.2} ms{ratio:>8.2}");
    }
    names.into_iter().zip(times).collect()
}

fn against_peers(inspect: bool) -> Vec<(String, Duration)> {
    let project = repository("auto");
    let mut cases = vec![bare_bubblewrap(&project), case("no jail", project.command("/bin/true"))];
    for runner in peers::runners().into_iter().skip(1) {
        let Some(mut command) = runner.command(&project, inspect) else { continue };
        command.arg("/bin/true").stderr(std::process::Stdio::null());
        cases.push(case(runner.name, command));
    }
    let policy = if inspect { "TLS inspection" } else { "an allowlist" };
    table(&format!("/bin/true, with {policy}"), ROUNDS, cases)
}

/// A repository whose user allows so many hosts and read-only roots.
fn allowing(backend: &'static str, hosts: usize, roots: usize) -> Project {
    let project = repository(backend);
    let list =
        |count, item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let root = |n| {
        let folder = project.outside.join(format!("root{n}"));
        std::fs::create_dir(&folder).unwrap();
        format!("{{id: r{n}, path: {}, access: ro}}", folder.display())
    };
    project.global_config(&format!(
        "workspace: {{filesystem: [{}]}}\njail: {{filesystem: {{allow: [{}]}}, network: {{allowed_domains: [{}]}}}}",
        list(roots, &root),
        list(roots, &|n| format!("r{n}")),
        list(hosts, &|n| format!("host{n}.example")),
    ));
    project
}

fn launches(title: &str, rounds: usize, projects: &[(&str, Project)]) {
    let cases = projects.iter().map(|(name, project)| match project.backend {
        "auto" => case(*name, project.vis_jail(&["run", "--", "/bin/true"])),
        _ => case(*name, project.run(&["/bin/true"])),
    });
    table(title, rounds, [bare_bubblewrap(&projects[0].1)].into_iter().chain(cases).collect());
}

/// These differ by little, so they get more rounds, and no case that leaves the kernel much work.
fn usual_policies() {
    let tiers = allowing("auto", 3, 1);
    tiers.write("~/.vis/state.yml", "toggles: {introspection: true}\n");
    tiers.write("vis.yml", "jail: {network: {allowed_domains: [host0.example]}}\n");
    tiers.write(".vis/config.yml", "environment: {MODE: {literal: test}}\n");
    tiers.write(".env", (0..20).map(|n| format!("NAME_{n}=value\n")).collect::<String>());
    let inspecting = repository("auto");
    inspecting.global_config(
        "jail: {network: {allowed_domains: [a.example], rules: [{host: a.example, access: ro}]}}",
    );
    let projects = [
        ("an allowlist", allowing("auto", 1, 0)),
        ("four tiers and a .env", tiers),
        ("TLS inspection", inspecting),
    ];
    launches("vis-jail run -- /bin/true, by policy", 5 * ROUNDS, &projects);
}

fn other_backends_and_sizes() {
    let mut projects: Vec<_> = backends().map(|name| (name, allowing(name, 1, 0))).collect();
    projects.push(("10,000 domain patterns", allowing("auto", 10_000, 0)));
    projects.push(("500 catalog roots", allowing("auto", 1, 500)));
    launches("vis-jail run -- /bin/true, by backend and size", ROUNDS, &projects);
}

fn library() {
    let projects: Vec<Project> = backends().map(repository).collect();
    let jails: Vec<_> = projects.iter().map(|project| project.builder().start().unwrap()).collect();
    // Cargo's `LD_LIBRARY_PATH` would slow this one alone.
    let plain = || {
        timed(|| assert!(Command::new("/bin/true").env_clear().output().unwrap().status.success()))
    };
    let run =
        |jail: &vis_jail::Jail| assert!(jail.command("/bin/true").output().unwrap().exit.success());
    let mut cases: Vec<Case<'_>> = vec![("std::process::Command".into(), Box::new(plain))];
    for (project, jail) in projects.iter().zip(&jails) {
        let name = format!("in an existing Jail, {}", project.backend);
        cases.push((name, Box::new(move || timed(|| run(jail)))));
    }
    table("the library: output() of /bin/true", 10 * ROUNDS, cases);

    let whole = || timed(|| run(&projects[0].builder().start().unwrap()));
    let cases =
        vec![bare_bubblewrap(&projects[0]), ("load, start, run and stop".into(), Box::new(whole))];
    table("the library: a jail for one command", ROUNDS, cases);
}

fn other_commands() {
    let project = repository("auto");
    project.vis_jail(&["start", "bench"]).outcome().ok();
    let commands = [
        "run true",
        "exec bench true",
        "check",
        "policy",
        "why read .",
        "why net a.example:443",
        "list",
        "doctor",
    ];
    let cases =
        commands.map(|words| case(words, project.vis_jail(&words.split(' ').collect::<Vec<_>>())));
    table("other commands", ROUNDS / 5, cases.into());
    project.vis_jail(&["stop", "bench"]).outcome().ok();
}

fn many_at_once() {
    let project = repository("auto");
    let at_once = |name: &str, command: String| {
        let mut shell = project.command("sh");
        shell.args(["-c", &format!("for n in $(seq 100); do {command} /bin/true & done; wait")]);
        case(name, shell)
    };
    let bare = at_once(BARE, "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev".into());
    table(
        "100 at once",
        5,
        vec![bare, at_once("vis-jail", format!("{} run", rig::binary().display()))],
    );
}

fn a_build() {
    let project = repository("auto");
    for n in 0..40 {
        project.write(
            format!("src/f{n}.c"),
            format!("#include <stdio.h>\nint f{n}(void) {{ return puts(\"{n}\"); }}\n"),
        );
    }
    project.write("Makefile", "all.a: $(patsubst %.c,%.o,$(wildcard src/*.c))\n\tar rcs $@ $^\n");
    let mut plain = project.command("make");
    plain.arg("-Bsj2");
    let jailed = backends()
        .map(|name| case(name, project.vis_jail(&["run", "--backend", name, "make", "-Bsj2"])));
    table("make, with 40 C files", 9, [case("no jail", plain)].into_iter().chain(jailed).collect());
}
