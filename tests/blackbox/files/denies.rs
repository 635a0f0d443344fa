//! Denies hold from the start, by every route.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::Files;
use crate::rig::{Finish, Project};

crate::on_namespace_backends!(
    a_denied_file_fails_to_open,
    no_route_leads_around_a_deny,
    a_folder_cannot_be_renamed_into_an_exception,
    a_link_passes_its_deny_on,
    a_link_to_everything_stops_nothing,
    a_second_grant_does_not_lift_a_deny,
    a_locked_folder_hides_nothing_from_the_next_run,
    a_folder_too_deep_to_cover_is_hidden,
    deny_write_leaves_reading,
    gitignore_files_deny_and_are_protected,
    deny_exec_spares_the_other_names,
    the_index_is_never_stale,
    thousands_of_matches_and_link_loops_are_no_trouble,
);

fn a_denied_file_fails_to_open(project: &Project) {
    project.filesystem(r#"deny_read: ["**/.env*", "!**/.env.example", secrets]"#);
    for path in [".env", "a/b/.env.local", "a/.env.example", "secrets/key", "a/code"] {
        project.write(path, "text");
    }
    project.write(std::ffi::OsStr::from_bytes(b"odd\xff\n/.env"), "text");
    for script in [
        "cat .env",
        "cat a/b/.env.local",
        "cat odd*/.env",
        "ls secrets",
        "echo x >> .env",
        "rm .env",
        "chmod 644 .env",
        "touch secrets/new",
    ] {
        project.refused(script);
    }
    assert_eq!(project.jailed("cat a/.env.example a/code").ok(), "texttext");
    assert_eq!(project.read(".env"), "text");
    project.why("read", "a/b/.env.local").exits(1).prints("**/.env*").prints("vis-jail.yml:2");
}

fn no_route_leads_around_a_deny(project: &Project) {
    project.filesystem(r#"deny_read: [config/live/key, "**/*.pem"]"#);
    project.write("config/live/key", "secret");
    project.write("certs/a.pem", "secret");
    project.write("config/live/other", "text");
    for script in [
        "ln -s config/live/key soft; cat soft",
        "ln config/live/key hard",
        "mv config/live/key moved",
        "mv config/live config/old",
        "mv config old",
        "cat /proc/self/cwd/config/live/key",
    ] {
        project.unjailed("rm -f soft").ok();
        project.refused(script);
    }
    // Pinning a folder must not get in the way of what it holds.
    project.jailed("python3 -c 'import os; os.rename(\"config/live/other\", \"other\")'").ok();
    project.jailed("mv certs moved && ! cat moved/a.pem").ok();
    project.contained("cat moved/a.pem");
}

fn a_folder_cannot_be_renamed_into_an_exception(project: &Project) {
    project.write("app/.env", "secret");
    project.filesystem(r#"deny_read: ["**/.env*", "!**/fixtures"]"#);
    project.refused("mv app fixtures");
    project.filesystem(r#"deny_read: ["**/.env*", "!**/.env.example"]"#);
    project.jailed("mv app .env.example").ok();
    project.contained("cat .env.example/.env");
}

fn a_link_passes_its_deny_on(project: &Project) {
    project.filesystem(r#"deny_read: ["**/.env", "*/token", ~/shortcut/key]"#);
    for path in ["store/values", "deep/er/token", "keys/key"] {
        project.write(path, "secret");
    }
    project.link(".env", "store/values");
    project.link("alias", "deep/er");
    project.link("~/shortcut", project.path("keys"));
    for script in [
        "cat .env",
        "cat store/values",
        "rm .env",
        "cat alias/token",
        "cat deep/er/token",
        "rm alias",
        "cat keys/key",
    ] {
        project.refused(script);
    }
}

fn a_link_to_everything_stops_nothing(project: &Project) {
    project.filesystem(r#"deny_read: ["**/.env*"]"#);
    for (name, target) in [
        (".env1", "/"),
        (".env2", "/usr"),
        (".env3", "."),
        (".env4", "/dev/null"),
        (".env5", "gone"),
    ] {
        project.link(name, target);
    }
    project.jailed("ls /usr/bin > /dev/null && touch file").ok();
}

fn a_second_grant_does_not_lift_a_deny(project: &Project) {
    project.filesystem("deny_read: [~/data/private, ~/elsewhere/key], deny_write: [~/data/fixed]");
    project.write("~/data/private/inner/key", "secret");
    project.write("~/elsewhere/key", "secret");
    project.write("~/data/fixed/inner/file", "text");
    let [data, private, fixed] = ["~/data", "~/data/private/inner", "~/data/fixed/inner"]
        .map(|it| project.path(it).display().to_string());
    let flags = ["--rw", &data, "--rw", &private, "--rw", &fixed];
    project.jailed_with(&flags, "cat ~/data/fixed/inner/file && touch ~/data/new").ok();
    project.contained_with(&flags, "cat ~/data/private/inner/key");
    project.contained_with(&flags, "touch ~/data/fixed/inner/new");
    project.contained_with(&flags, "ls -d ~/elsewhere");
}

fn a_locked_folder_hides_nothing_from_the_next_run(project: &Project) {
    project.filesystem(r#"deny_read: ["**/.env", fixed/key]"#);
    for path in ["a/.env", "b/.env", "c/.env", "fixed/key"] {
        project.write(path, "secret");
    }
    project.jailed("chmod 000 a fixed && chmod 100 b && chmod 400 c").ok();
    for file in ["a/.env", "b/.env", "c/.env", "fixed/key"] {
        project.contained(&format!("chmod 700 $(dirname {file}); cat {file}"));
    }
}

fn a_folder_too_deep_to_cover_is_hidden(project: &Project) {
    project.filesystem(r#"deny_read: ["**/.env"]"#);
    let descend = "python3 -c \"import os\nfor _ in range(25): os.makedirs('d' * 200, exist_ok=True); os.chdir('d' * 200)\n";
    project.unjailed(&format!("{descend}open('.env', 'w')\"")).ok();
    project.contained(&format!("{descend}open('.env')\""));
}

fn deny_write_leaves_reading(project: &Project) {
    project.filesystem(r#"deny_write: [deploy/production, "**/*.lock"], deny_read: ["**/*.key"]"#);
    for path in ["deploy/production/plan", "deploy/production/a.key", "app/a.lock"] {
        project.write(path, "text");
    }
    project.jailed("cat deploy/production/plan app/a.lock && touch deploy/staging").ok();
    for script in [
        "touch deploy/production/new",
        "rm deploy/production/plan",
        "mv deploy old",
        "echo > app/a.lock",
        "mv app old",
        "cat deploy/production/a.key",
    ] {
        project.refused(script);
    }
}

fn gitignore_files_deny_and_are_protected(project: &Project) {
    project.filesystem("deny_read_from: [.vcodeignore]");
    project.write(".vcodeignore", "\u{feff}*.key\r\n!public.key\r\nprivate/\r\n");
    for path in ["a/b.key", "a/public.key", "a/private/file", "private"] {
        project.write(path, "text");
    }
    project.jailed("cat a/public.key private .vcodeignore").ok();
    for script in ["cat a/b.key", "cat a/private/file", "echo > .vcodeignore", "rm .vcodeignore"] {
        project.refused(script);
    }
    project.why("read", "a/private/file").exits(1).prints(".vcodeignore:3");

    project.unjailed("rm .vcodeignore && mkfifo .vcodeignore").ok();
    project.run(&["true"]).outcome().exits(125).says("not a regular file");
    project.unjailed("rm .vcodeignore && truncate -s 10G .vcodeignore").ok();
    project.run(&["true"]).outcome().exits(125).says("larger than");
}

fn deny_exec_spares_the_other_names(project: &Project) {
    project.global_config("jail: {deny_exec: [curl, fetch, ./tools/deploy]}");
    project.write_program("tools/deploy", "#!/bin/sh\n");
    project.write_program("~/bin/box", "#!/bin/sh\nbasename $0\n");
    project.link("~/bin/fetch", "box");
    project.link("~/bin/list", "box");
    let path = format!("{}:/usr/bin:/bin", project.path("~/bin").display());
    for script in [
        "curl --version",
        "/bin/curl --version",
        "cp /usr/bin/curl /tmp/c",
        "tools/deploy",
        "fetch",
    ] {
        let script = format!("list && {script}");
        let outcome = project.run(&["-c", &script]).env("PATH", &path).outcome();
        assert!(outcome.stdout == "list\n" && !outcome.status.success(), "{script}: {outcome:?}");
    }
    project
        .command("sh")
        .args(["-c", "curl --version && tools/deploy && fetch"])
        .env("PATH", &path)
        .outcome()
        .ok();
    project.vis_jail(&["why", "exec", "curl"]).outcome().exits(1).prints("deny_exec");
    project.vis_jail(&["why", "exec", "sh"]).outcome().exits(0);
}

fn the_index_is_never_stale(project: &Project) {
    project.filesystem(r#"deny_read: ["**/.env"]"#);
    (0..300).for_each(|n| drop(project.write(format!("d{}/e{n}/file", n % 10), "")));
    project.write("d0/e0/.env", "secret");
    // Only folders whose timestamps have settled are remembered.
    std::thread::sleep(Duration::from_millis(50));
    project.contained("cat d0/e0/.env");
    assert_ne!(project.unjailed("find ~ -name 'index.v1.*' -size +4k").ok(), "");
    project.contained("cat d0/e0/.env");

    project
        .unjailed("touch -r d1/e1 ~/stamp && echo secret > d1/e1/.env && touch -r ~/stamp d1/e1")
        .ok();
    project.contained("cat d1/e1/.env");
    project.unjailed("mv d2/e2 ~/away && mv d0/e0 d2/e2").ok();
    project.contained("cat d2/e2/.env");
    project.filesystem(r#"deny_read: ["**/file"]"#);
    project.contained("cat d5/e5/file");
}

fn thousands_of_matches_and_link_loops_are_no_trouble(project: &Project) {
    project.filesystem(r#"deny_read: ["**/.env*", "**/loop/x"]"#);
    (0..3200).for_each(|n| drop(project.write(format!("d{}/.env{n}", n % 40), "secret")));
    project.link("d0/loop", "..");
    project.link("d1/loop", "loop");
    assert_eq!(project.jailed("cat d*/.env* 2>/dev/null | wc -c").ok(), "0");
    assert_eq!(project.unjailed("cat d*/.env* | wc -c").ok(), "19200");
}

#[test]
fn a_policy_with_no_double_star_lists_no_folder() {
    let project = Project::new();
    project.write("config/key", "secret");
    let listed = |patterns: &str| {
        project.filesystem(&format!("deny_read: [{patterns}]"));
        let mut trace = project.command("strace");
        trace.args(["-fye", "getdents64"]).arg(crate::rig::binary()).args([
            "why",
            "read",
            "config/key",
        ]);
        trace.outcome().exits(1).stderr.contains(project.workspace.to_str().unwrap())
    };
    assert!(!listed("config/key, .env"));
    assert!(listed("'**/key'"));
}

#[test]
fn an_exception_that_cannot_apply_is_pointed_out() {
    let project = Project::new();
    project.filesystem(r#"deny_read: [secrets, "!secrets/public"]"#);
    project.write("secrets/public", "text");
    project.contained("cat secrets/public").says("has no effect");
}

#[test]
fn a_project_cannot_take_patterns_from_a_file_that_is_kept_from_it() {
    let project = Project::new();
    project.write("vis.yml", "jail: {filesystem: {deny_read_from: [ignored]}}");
    project.global_config("jail: {filesystem: {deny_read: [.env]}}");
    for (target, status) in [("~/password", 125), (".env", 125), ("list", 0)] {
        let target = project.write(target, "/hunter2");
        project.unjailed(&format!("ln -sf {} ignored", target.display())).ok();
        project.run(&["true"]).outcome().exits(status);
    }
    project.write("held/pin", "/hunter2");
    project.global_config("jail: {filesystem: {deny_read: [held/pin]}}");
    project.write("vis.yml", "jail: {filesystem: {deny_read_from: [held/pin], deny_read: [held]}}");
    project.run(&["true"]).outcome().exits(125).says("may not read it");
}

#[cfg(target_os = "linux")]
#[test]
fn a_deny_in_proc_is_refused_and_not_ignored() {
    let project = Project::new();
    for pattern in ["/proc/cpuinfo", "'/proc/*/environ'"] {
        project.filesystem(&format!("deny_read: [{pattern}]"));
        project.run(&["true"]).outcome().exits(125).says("nothing in /proc can be hidden");
    }
    project.filesystem("deny_read: [/proc/absent]");
    project.jailed("true").ok();
}
