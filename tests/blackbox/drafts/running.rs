//! What a jail sees on a draft, and where its writes go.

use vis_jail::Jail;
use vis_jail::config::Loader;
use vis_jail::draft::{Draft, Patch, Selection, Status};

use super::*;

crate::on_namespace_backends!(
    changes_stay_in_the_draft_and_carry_over,
    each_root_is_what_its_draft_key_says,
    roots_inside_one_another_keep_their_own_meaning,
    a_planted_link_does_not_make_a_root_shared,
    a_root_may_be_one_file,
    the_home_directory_may_be_a_root,
    the_private_home_and_temp_folder_keep_nothing_of_a_draft,
    a_commit_lands,
    a_commit_in_a_linked_worktree_lands,
    an_npm_install_lands,
    one_jail_at_a_time,
    a_named_jail_holds_a_draft,
    a_killed_launcher_leaves_the_draft_usable,
    a_mount_inside_a_root_is_refused_by_name,
);

fn changes_stay_in_the_draft_and_carry_over(project: &Project) {
    project
        .unjailed("echo old > edited; echo old > deleted; mkdir folder; touch folder/inner")
        .ok();
    let before = snapshot(&project.workspace);
    let first =
        drafted(project, "pwd; echo new >> edited; rm deleted; mv folder moved; touch added");
    assert_eq!(Path::new(first.ok()), project.workspace);
    assert_eq!(first.stderr, "");
    assert_eq!(snapshot(&project.workspace), before);

    assert_eq!(
        drafted(project, "echo * moved/*; cat edited").ok(),
        "added edited moved moved/inner\nold\nnew"
    );
    assert_eq!(project.jailed_with(&["--draft", "other"], "echo *").ok(), "deleted edited folder");
    assert_eq!(draft(project, &["list"]).ok().lines().count(), 2);
    draft(project, &["discard", "d"]).ok();
    assert_eq!(drafted(project, "echo *").ok(), "deleted edited folder");
}

fn catalog(project: &Project, roots: &[(&str, &str)]) {
    let mut yaml = "workspace:\n  filesystem:\n".to_owned();
    for (number, (path, mode)) in roots.iter().enumerate() {
        project.write(format!("{path}/file"), "host\n");
        let path = project.path(path);
        yaml += &format!("    - {{id: r{number}, path: {}, draft: {mode}}}\n", path.display());
    }
    let ids: Vec<_> = (0..roots.len()).map(|number| format!("r{number}")).collect();
    project
        .global_config(&format!("{yaml}jail:\n  filesystem:\n    allow: [{}]\n", ids.join(", ")));
}

/// Writes to each root in a draft, applies it, and checks what the host has at each stage.
fn check_roots(project: &Project, roots: &[(&str, &str)]) {
    catalog(project, roots);
    let edited = "host\ndraft\n";
    for (root, mode) in roots {
        let file = format!("{root}/file");
        let outcome = drafted(project, &format!("echo draft >> {file} && cat {file}"));
        assert_eq!(outcome.stdout.starts_with(edited), *mode != "not-allowed", "{root}");
        assert_eq!(project.read(&file) == edited, *mode == "shared", "{root}");
        project.jailed(&format!("cat {file} && touch {file}.plain && rm {file}.plain")).ok();
    }
    draft(project, &["apply", "d"]).ok();
    for (root, mode) in roots {
        let lands = ["shared", "copy-and-apply"].contains(mode);
        assert_eq!(project.read(format!("{root}/file")) == edited, lands, "{root}");
    }
}

fn each_root_is_what_its_draft_key_says(project: &Project) {
    let roots = [
        ("~/a", "copy-and-apply"),
        ("~/b", "copy-only"),
        ("~/c", "shared"),
        ("~/d", "not-allowed"),
    ];
    catalog(project, &roots);
    drafted(project, "test -e ~/d").exits(1);
    draft(project, &["discard", "d"]).ok();
    check_roots(project, &roots);
}

fn roots_inside_one_another_keep_their_own_meaning(project: &Project) {
    check_roots(
        project,
        &[
            ("in/cache", "shared"),
            ("in/scratch", "copy-only"),
            ("in/scratch/kept", "copy-and-apply"),
            ("in/secret", "not-allowed"),
            ("~/through", "shared"),
            ("~/through/a/b", "copy-and-apply"),
        ],
    );
    project.contained_with(IN_DRAFT, "mv ~/through/a ~/through/z");
}

fn a_planted_link_does_not_make_a_root_shared(project: &Project) {
    catalog(project, &[("out", "shared")]);
    project.write("src/file", "host\n");
    project.unjailed("rm -r out && ln -s src out").ok();
    drafted(project, "echo draft > src/file").ok();
    assert_eq!(project.read("src/file"), "host\n");
}

fn a_root_may_be_one_file(project: &Project) {
    let file = project.write("~/notes", "one\n");
    let flags = ["--draft", "d", "--rw", file.to_str().unwrap()];
    assert_eq!(project.jailed_with(&flags, "cat ~/notes").ok(), "one");
    project.write("~/notes", "two\n");
    assert_eq!(summary(project), [""; 0]);
    assert_eq!(project.jailed_with(&flags, "cat ~/notes").ok(), "two");

    draft(project, &["discard", "d"]).ok();
    project.jailed_with(&flags, "echo three >> ~/notes").ok();
    assert_eq!(project.read("~/notes"), "two\n");
    draft(project, &["apply", "d"]).ok();
    assert_eq!(project.read("~/notes"), "two\nthree\n");
}

fn the_home_directory_may_be_a_root(project: &Project) {
    drafted(project, "echo first > early").ok();
    let flags = ["--draft", "d", "--rw", project.home.to_str().unwrap()];
    let outcome = project.jailed_with(&flags, "cat early; echo x > ~/late; ls ~/.local/state/*/");
    assert_eq!(outcome.stdout, "first\n");
    assert!(!exists(project, "~/late"));
    draft(project, &["apply", "d"]).ok();
    assert!(exists(project, "~/late") && exists(project, "early"));
}

fn the_private_home_and_temp_folder_keep_nothing_of_a_draft(project: &Project) {
    project.jailed("echo plain > ~/cache").ok();
    drafted(project, "echo draft >> ~/cache; echo draft > /tmp/file").ok();
    assert_eq!(drafted(project, "cat ~/cache /tmp/file").ok(), "plain\ndraft\ndraft");
    assert_eq!(summary(project), [""; 0]);
    draft(project, &["apply", "d"]).ok();
    assert_eq!(project.jailed("cat ~/cache; ls /tmp").ok(), "plain");
}

fn commit_and_land(project: &Project, checkout: &str) {
    let log = || project.unjailed(&format!("git -C {checkout} log --format=%s")).ok().to_owned();
    let script = format!("echo two >> tracked && touch new && git add . && {COMMIT} -m second");
    let outcome = project.jailed_with(&["-C", checkout, "--draft", "d"], &script);
    assert_eq!((outcome.ok(), &*outcome.stderr), ("", ""));
    assert_eq!(log(), "first");
    // As an editor does, this rewrites the host's index and stages nothing.
    project.unjailed(&format!("cd {checkout} && git update-index --force-write-index")).ok();
    draft(project, &["apply", "d", "-C", checkout]).prints("has been removed").ok();
    assert_eq!(log(), "second\nfirst");
    let state = project.unjailed(&format!("cd {checkout} && git fsck --strict && git status -s"));
    assert_eq!(state.ok(), "");
}

fn a_commit_lands(project: &Project) {
    repository(project);
    commit_and_land(project, ".");
}

fn a_commit_in_a_linked_worktree_lands(project: &Project) {
    repository(project);
    project.unjailed("git worktree add -q ../linked").ok();
    commit_and_land(project, "../linked");
}

fn an_npm_install_lands(project: &Project) {
    let pack = |version: &str| {
        let manifest = format!(r#"{{"name": "tool", "version": "{version}", "bin": "tool.js"}}"#);
        project.write("source/package/package.json", manifest);
        project.write(
            "source/package/tool.js",
            format!("#!/usr/bin/env node\nconsole.log('{version}')"),
        );
        project.unjailed(&format!("tar -C source -czf tool-{version}.tgz package")).ok();
        format!(
            "npm install --offline --no-audit --silent ./tool-{version}.tgz && node_modules/.bin/tool"
        )
    };
    project.write("package.json", "{}");
    let mut landed = "";
    // The second install replaces a package that the host has.
    for version in ["1.0.0", "2.0.0"] {
        assert_eq!(drafted(project, &pack(version)).ok(), version);
        assert_eq!(project.unjailed("node_modules/.bin/tool").stdout.trim(), landed);
        draft(project, &["apply", "d"]).prints("has been removed").ok();
        assert_eq!(project.unjailed("node_modules/.bin/tool").ok(), version);
        landed = version;
    }
}

fn one_jail_at_a_time(project: &Project) {
    let mut shell = Shell::start(project);
    shell.ask("echo new > file");
    project.run(IN_DRAFT).arg("true").outcome().exits(2).says("is using it");
    draft(project, &["apply", "d"]).exits(2).says("is using it");
    draft(project, &["discard", "d"]).exits(2).says("is using it");
    draft(project, &["list", "--json"]).prints("\"in_use\": true");
    assert_eq!(summary(project), ["added file"]);
    assert_eq!(shell.ask("cat file"), "new");
    shell.end();
    draft(project, &["apply", "d"]).ok();
    assert_eq!(project.read("file"), "new\n");
}

fn a_named_jail_holds_a_draft(project: &Project) {
    let command = |arguments: &[&str]| project.vis_jail(arguments).outcome();
    command(&["start", "web", "--backend", project.backend, "--draft", "d"]).ok();
    command(&["exec", "web", "-c", "echo new > file"]).ok();
    assert_eq!(command(&["exec", "web", "cat", "file"]).ok(), "new");
    assert!(!exists(project, "file"));
    command(&["stop", "web"]).ok();
    draft(project, &["apply", "d"]).ok();
    assert!(exists(project, "file"));
}

fn a_killed_launcher_leaves_the_draft_usable(project: &Project) {
    project.write("file", "old\n");
    let mut shell = Shell::start(project);
    shell.ask("echo new > file");
    shell.0.kill().unwrap();
    shell.0.wait().unwrap();
    assert_eq!(drafted(project, "cat file").ok(), "new");
    draft(project, &["apply", "d"]).ok();
    assert_eq!(project.read("file"), "new\n");
}

fn a_mount_inside_a_root_is_refused_by_name(project: &Project) {
    let run = format!("$VIS run --backend {} --draft d touch file", project.backend);
    let outcome = with_mount(project, "volume", "1m", &run);
    outcome.exits(125).says("another mount inside it").says("project/volume");
    assert!(!exists(project, "file"));
    assert_eq!(draft(project, &["list"]).ok(), "");
}

#[test]
fn what_cannot_keep_a_draft_is_refused() {
    let project = Project::new();
    let run =
        |flags: &[&str]| project.vis_jail(&["run"]).args(flags).args(["touch", "file"]).outcome();
    for backend in vis_jail::Backend::ALL.iter().filter(|backend| !backend.keeps_drafts()) {
        run(&["--draft", "d", "--backend", backend.name()]).exits(125).says("a draft with the");
    }
    for name in ["", "../up", ".hidden", "a/b", "caf\u{e9}", &"x".repeat(49)] {
        run(&["--draft", name]).exits(2).says("a name is up to 48");
    }
    project.global_config("jail: {enabled: false}");
    run(IN_DRAFT).exits(125).says("a draft with no jail");
    assert!(!exists(&project, "file"));
}

#[test]
fn a_root_that_an_earlier_run_removed_is_not_mounted_over() {
    let project = Project::new();
    project.write("a/b/file", "");
    drafted(&project, "rm -r a && ln -s /usr a").ok();
    let outcome = project.run(&["--draft", "d", "--ro", "a/b", "true"]).outcome();
    outcome.exits(2).says("an earlier run removed or replaced");
    assert_eq!(drafted(&project, "readlink a").ok(), "/usr");
}

#[test]
fn drafts_belong_to_their_project() {
    let project = Project::new();
    project.write("~/other/file", "");
    project.jailed_with(&["-C", "../other", "--draft", "d"], "touch new").ok();
    draft(&project, &["discard", "d"]).exits(2).says("/other has one");
    project.unjailed("rm -r ../other").ok();
    draft(&project, &["discard", "d"]).ok();
    assert_eq!(draft(&project, &["list", "--json"]).ok(), "[]");
}

#[test]
fn the_library_runs_reviews_and_applies() {
    let project = Project::new();
    project.write("file", "old\n");
    let variables = [("HOME", project.home.to_str().unwrap()), ("PATH", "/usr/bin:/bin")];
    let policy = Loader::new().launcher_variables(variables).directory(&project.workspace);
    let policy = policy.load().unwrap();
    let jail = Jail::builder(policy.clone()).draft("d").start().unwrap();
    assert!(jail.shell("echo new > file").output().unwrap().exit.success());
    let draft = Draft::open(&policy, "d").unwrap();
    assert!(draft.apply(&Selection::default()).is_err());
    jail.stop();

    let review = draft.review().unwrap();
    let [change] = review.changes() else { panic!("{:?}", review.changes()) };
    assert_eq!((&change.path, &change.status), (&project.path("file"), &Status::Ready));
    assert_eq!(review.patch(change).unwrap(), Patch::Text("@@ -1 +1 @@\n-old\n+new\n".into()));
    assert!(draft.apply(&Selection::default()).unwrap().is_finished);
    assert_eq!(project.read("file"), "new\n");
    assert_eq!(vis_jail::draft::list(&policy), []);
}
