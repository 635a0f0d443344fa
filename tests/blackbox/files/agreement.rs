//! `why read|write` and the real jail agree, over random trees, links and rules.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::rig::{Finish, Project};

crate::on_every_backend!(why_agrees_with_the_jail);

/// `project` is the workspace. The other two may be roots.
const TOP: &str = "(project|project|project|data|other)";

#[derive(Clone, Debug)]
struct Case {
    files: Vec<String>,
    links: Vec<(String, String)>,
    roots: Vec<(&'static str, String)>,
    deny_read: Vec<String>,
    deny_write: Vec<String>,
}

fn cases() -> impl Strategy<Value = Case> {
    use prop::collection::vec;
    let text = |pattern: &str| prop::string::string_regex(&format!("{TOP}{pattern}")).unwrap();
    let pattern = || {
        let path = text(r"(/(a|b|l|\*|\*\*)){0,2}/(a|b|l|x|y|\[xl\]|\{a,y\})");
        (prop::bool::weighted(0.2), path)
            .prop_map(|(except, path)| format!("{}~/{path}", if except { "!" } else { "" }))
    };
    (
        vec(text("(/[ab]){0,2}/[xy]"), 6..12),
        vec((text("(/[ab]){0,1}/l"), text("(/[ab]){0,2}(/[xyl])?")), 0..4),
        vec((prop::sample::select(vec!["--ro", "--rw"]), text("(/[abl])?")), 0..4),
        vec(pattern(), 0..4),
        vec(pattern(), 0..3),
    )
        .prop_map(|(files, links, roots, deny_read, deny_write)| Case {
            files,
            links,
            roots,
            deny_read,
            deny_write,
        })
}

fn why_agrees_with_the_jail(template: &Project) {
    let seed = RngSeed::Fixed(template.backend.len() as u64);
    let cases_to_run = std::env::var("PROPTEST_CASES").map_or(20, |it| it.parse().unwrap());
    let config = Config {
        cases: cases_to_run,
        rng_seed: seed,
        failure_persistence: None,
        max_shrink_iters: 50,
        ..Config::default()
    };
    let seen = std::cell::RefCell::new(std::collections::HashSet::new());
    let agreed = TestRunner::new(config).run(&cases(), |case| {
        let project = Project::on(template.backend);
        let (flags, paths) = build(&project, &case);
        let flags: Vec<_> = flags.iter().map(String::as_str).collect();
        // The jail has its own home, where opening for appending could create the file.
        let probe = |path: &String| format!("grep -qs host {path} && echo true || echo false; grep -qs host {path} && (: >> {path}) 2>/dev/null && echo true || echo false;");
        if !project.has_mounts() && project.run(&flags).arg("true").outcome().stderr.contains("with no namespaces") {
            return Err(TestCaseError::reject("it hides what only a mount can"));
        }
        let outcome = project.jailed_with(&flags, &format!("cd {}; {}", project.home.display(), paths.iter().map(probe).collect::<String>()));
        let questions = paths.iter().flat_map(|path| [("read", path), ("write", path)]);
        prop_assert_eq!(outcome.ok().lines().count(), paths.len() * 2);
        for ((action, path), real) in questions.zip(outcome.ok().lines()) {
            let why = project.vis_jail(&["why", action]).args(&flags).arg(as_the_jail_finds(&project, path)).outcome();
            prop_assert_eq!(why.status.success().to_string(), real, "{} {}: {:?}", action, path, why);
            seen.borrow_mut().insert((action, why.status.code()));
        }
        Ok(())
    });
    agreed.unwrap();
    assert_eq!(seen.borrow().len(), 4, "both actions must be seen allowed and denied");
}

/// With no mounts, a link that is not granted can still be followed.
fn as_the_jail_finds(project: &Project, path: &str) -> std::path::PathBuf {
    let path = project.home.join(path);
    if project.has_mounts() { path } else { path.canonicalize().unwrap() }
}

/// Gives the flags, and the ways to name a file: directly, and through the links.
fn build(project: &Project, case: &Case) -> (Vec<String>, Vec<String>) {
    case.files.iter().for_each(|file| drop(project.write(format!("~/{file}"), "host")));
    let mut paths = case.files.clone();
    for (link, target) in &case.links {
        let path = project.home.join(link);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        drop(std::os::unix::fs::symlink(project.home.join(target), path));
        paths.extend(["", "/x", "/y", "/a/x", "/b/y"].map(|rest| format!("{link}{rest}")));
    }
    paths.retain(|path| project.home.join(path).is_file());
    paths.sort();
    paths.dedup();
    let Case { deny_read, deny_write, .. } = case;
    project.global_config(&format!(
        "jail: {{filesystem: {{deny_read: {deny_read:?}, deny_write: {deny_write:?}}}}}"
    ));
    let roots = case
        .roots
        .iter()
        .flat_map(|(flag, path)| [flag.to_string(), project.home.join(path).display().to_string()]);
    (roots.collect(), paths)
}
