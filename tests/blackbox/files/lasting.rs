//! Denies and protections last while the host, or the command, changes the tree.

use super::{Files, Session};
use crate::rig::{Project, binary, eventually};

// Under bubblewrap these need an init that may mount, which the rig's host allows.
crate::on_every_backend!(
    protected_files_are_covered_again,
    files_that_host_tools_act_on_are_reported,
    the_project_config_is_protected
);
crate::on_namespace_backends!(
    what_the_host_saves_is_covered_again,
    a_full_event_queue_leads_to_a_rescan,
    without_inotify_it_looks_again,
    an_init_that_is_starved_of_files_stops_the_jail,
    a_denied_file_that_the_command_makes_is_reported,
);

#[track_caller]
fn becomes_unreadable(project: &Project, session: &mut Session, change: &str, path: &str) {
    project.unjailed(&format!("{change} && cat {path}")).ok();
    eventually(&format!("{path} is covered"), || !session.can(&format!("cat {path}")));
}

fn what_the_host_saves_is_covered_again(project: &Project) {
    project.filesystem(r#"deny_read: ["**/.env*", later/on/key]"#);
    project.write(".env", "old");
    project.write("store/values", "old");
    project.write("store/other", "old");
    project.link("app/.env", "../store/values");
    let mut session = Session::start(project);
    for (change, path) in [
        ("echo new > t && mv t .env", ".env"),
        ("echo newer > t && mv t .env", ".env"),
        ("echo new > app/.env.local", "app/.env.local"),
        ("mkdir -p x/y/z && echo new > x/y/z/.env", "x/y/z/.env"),
        ("mkdir -p ~/in/deep && echo new > ~/in/deep/.env && mv ~/in .", "in/deep/.env"),
        ("mv in moved && echo new > moved/deep/.env2", "moved/deep/.env2"),
        ("mkdir -p later/on && echo new > later/on/key", "later/on/key"),
        ("echo new > t && mv t store/values", "store/values"),
        ("ln -s store/other .env.link", "store/other"),
    ] {
        becomes_unreadable(project, &mut session, change, path);
    }
    assert!(session.can("touch x/y/z/file"));
    assert!(session.end().contains("app/.env.local"));
}

fn protected_files_are_covered_again(project: &Project) {
    project.repository();
    project.write("tools/hooks/pre-commit", "");
    let mut session = Session::start(project);
    project.unjailed("git config core.hooksPath tools/hooks").ok();
    for path in [".git/config", "tools/hooks/pre-commit"] {
        project.unjailed(&format!("test -w {path}")).ok();
        eventually("it is read-only", || !session.can(&format!("test -w {path}")));
    }
    assert!(session.can("grep -q hooksPath .git/config"));
    assert_eq!(session.end().contains(".git/config"), project.has_mounts());
}

fn a_full_event_queue_leads_to_a_rescan(project: &Project) {
    project.filesystem(r#"deny_read: ["**/.env"]"#);
    project.write("a/file", "");
    let mut session = Session::start(project);
    becomes_unreadable(project, &mut session, "echo new > .env", ".env");
    let launcher = session.jail.id();
    let flood = "python3 -c \"import os\nlimit = int(open('/proc/sys/fs/inotify/max_queued_events').read())\n\
                 for n in range(limit // 2 + 9): os.rename('a/file', 'a/other'); os.rename('a/other', 'a/file')\"";
    let change =
        format!("kill -STOP {launcher}; {flood}; echo new > a/.env; kill -CONT {launcher}");
    becomes_unreadable(project, &mut session, &change, "a/.env");
    session.end();
}

fn an_init_that_is_starved_of_files_stops_the_jail(project: &Project) {
    project.filesystem("deny_read: [.env]");
    project.write(".env", "old");
    let script = "prlimit --pid 1 --nofile=1:1 && sleep 0.1 && touch starved && sleep 20; cat .env";
    let outcome = std::thread::scope(|scope| {
        let jail = scope.spawn(|| project.jailed(script));
        eventually("the limit is set", || project.path("starved").exists() || jail.is_finished());
        project.unjailed("echo new > t && mv t .env && cat .env").ok();
        jail.join().unwrap()
    });
    assert_eq!(outcome.exits(125).stdout, "");
}

fn without_inotify_it_looks_again(project: &Project) {
    project.filesystem(r#"deny_read: ["**/.env"]"#);
    project.write("a/b/.env", "old");
    // The limit belongs to a user namespace, so this one takes no watches from other tests.
    let script = format!(
        "echo 1 > /proc/sys/user/max_inotify_watches && exec unshare --map-user 4242 --map-group 4242 {} run --backend {} sh",
        binary().display(),
        project.backend
    );
    let mut shell = project.command("unshare");
    shell.args(["--map-root-user", "sh", "-c", &script]);
    let mut session = Session::of(shell);
    becomes_unreadable(project, &mut session, "echo new > t && mv t a/b/.env", "a/b/.env");
    becomes_unreadable(project, &mut session, "echo new > a/.env", "a/.env");
    assert!(session.end().contains("max_user_watches"));
}

fn a_denied_file_that_the_command_makes_is_reported(project: &Project) {
    project.filesystem("deny_write: [deploy/production]");
    project.jailed("mkdir deploy && touch deploy/production; true").says("deploy/production");
    assert_eq!(project.jailed("true").stderr, "");
}

fn files_that_host_tools_act_on_are_reported(project: &Project) {
    project.write(".envrc", "old");
    project.write(".mcp.json", "{}");
    let files = [
        ".envrc",
        ".vscode/tasks.json",
        ".claude/settings.local.json",
        ".codex/config.toml",
        "vis.yml",
    ];
    let outcome =
        project.jailed(&format!("mkdir .vscode .claude .codex; echo | tee {}", files.join(" ")));
    files.iter().for_each(|file| _ = outcome.exits(0).says(file));
    assert!(!outcome.stderr.contains(".mcp.json"), "{outcome:?}");
    assert_eq!(project.jailed("cat .envrc").stderr, "");
}

fn the_project_config_is_protected(project: &Project) {
    project.write("shared/policy.yml", "");
    project.link("vis.yml", "shared/policy.yml");
    project.write(".vis/notes", "");
    for script in [
        "echo >> vis.yml",
        "rm vis.yml",
        "echo >> shared/policy.yml",
        "mv shared old",
        "touch .vis/config.yml",
        "mv .vis old",
    ] {
        project.refused(script);
    }
    project.jailed("touch shared/other").ok();
}
