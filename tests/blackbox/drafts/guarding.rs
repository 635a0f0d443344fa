//! Deny rules and protections, in the merged view and on the way to the host.

use super::*;
use crate::rig::eventually;

crate::on_namespace_backends!(
    the_hosts_denied_and_protected_files_are_covered,
    denied_files_of_the_draft_are_covered_and_never_land,
    a_denied_file_that_the_host_saves_never_shows,
    a_denied_file_that_the_host_creates_is_hidden_for_good,
    only_the_drafts_changes_are_reported,
    stdin_is_no_way_to_the_hosts_file,
);

fn deny(project: &Project, rules: &str) {
    project.global_config(&format!("jail: {{filesystem: {{{rules}}}}}"));
}

fn the_hosts_denied_and_protected_files_are_covered(project: &Project) {
    repository(project);
    project.write("a/b/.env", "SECRET");
    project.write("deploy/prod/file", "host");
    project.write("vis-jail.yml", "");
    deny(project, "deny_read: ['**/.env'], deny_write: [deploy/prod]");
    let attempts = [
        "cat a/b/.env",
        "ln a/b/.env link",
        "mv a/b moved && cat moved/.env",
        "echo x > deploy/prod/file",
        "echo '' >> vis-jail.yml",
        "git config core.pager x",
        "touch .git/hooks/pre-commit",
        "mv deploy elsewhere",
        "mv .git git",
    ];
    for attempt in attempts {
        let outcome = drafted(project, attempt);
        assert!(!outcome.status.success(), "{attempt}: {outcome:#?}");
        draft(project, &["discard", "d"]).ok();
    }
    project.unjailed(&attempts.join(" && ")).ok();
}

fn denied_files_of_the_draft_are_covered_and_never_land(project: &Project) {
    project.write("old/.env", "SECRET");
    project.write("edited/.env", "SECRET");
    let script = "mkdir -p new/locked conf; echo x | tee new/locked/.env new/fine conf/file; \
                  chmod 0 new/locked; rm -r old; echo x >> edited/.env";
    drafted(project, script).ok();
    deny(project, "deny_read: ['**/.env'], deny_write: [conf]");
    for attempt in ["chmod 700 new/locked; cat new/locked/.env", "cat edited/.env", "rm conf/file"]
    {
        assert!(!drafted(project, attempt).status.success(), "{attempt}");
    }
    assert_eq!(drafted(project, "cat new/fine conf/file; echo *").ok(), "x\nx\nconf edited new");

    let diff = draft(project, &["diff", "d"]);
    assert!(!diff.prints("which has to stay").stdout.contains("SECRET"));
    draft(project, &["apply", "d"]).says("withheld: it matches deny_read").prints("the rest").ok();
    assert_eq!(
        project.unjailed("find . -type f | sort").ok(),
        "./edited/.env\n./new/fine\n./old/.env"
    );
    assert_eq!(project.read("edited/.env"), "SECRET");
}

fn a_denied_file_that_the_host_saves_never_shows(project: &Project) {
    project.write(".env", "SECRET");
    deny(project, "deny_read: [.env]");
    let mut shell = Shell::start(project);
    for _ in 0..20 {
        fs::rename(project.write("saved", "SECRET\n"), project.path(".env")).unwrap();
        assert!(shell.ask("cat .env").contains("Permission denied"));
    }
    assert_eq!(shell.end(), "", "the command could not have written the host's file");
}

fn a_denied_file_that_the_host_creates_is_hidden_for_good(project: &Project) {
    deny(project, "deny_read: ['**/.env']");
    project.write("seen/file", "");
    let mut shell = Shell::start(project);
    // The overlay now remembers that these are missing, and would forget it under memory pressure.
    shell.ask("cat .env; ls later; mkdir own; cat own/.env");
    for path in [".env", "later/.env", "own/.env", "seen/.env"] {
        project.write(path, "SECRET\n");
    }
    for path in [".env", "later", "own/.env", "seen/.env"] {
        eventually(path, || shell.ask(&format!("cat {path}")).contains("Permission denied"));
    }
    eventually("its folder is pinned", || shell.ask("mv own x && mv x own").contains("busy"));
    assert_eq!(shell.end(), "");
    assert_eq!(summary(project), [""; 0]);
    project.global_config("");
    assert_eq!(drafted(project, "cat .env later/.env own/.env").ok(), "SECRET\nSECRET\nSECRET");
}

fn only_the_drafts_changes_are_reported(project: &Project) {
    repository(project);
    let mut shell = Shell::start(project);
    shell.ask("echo x > .envrc; mkdir .claude; echo x > .claude/settings.local.json");
    project.write(".mcp.json", "{}");
    let said = shell.end();
    assert!(said.contains(".envrc: it was changed in the draft, and direnv runs it"), "{said}");
    assert!(said.contains("settings.local.json") && !said.contains(".mcp.json"), "{said}");
    draft(project, &["apply", "d"]).prints("(direnv runs it)").ok();
}

/// Checks that the draft holds each path, and that none of them lands.
#[track_caller]
fn never_lands(project: &Project, script: &str, paths: &[&str]) {
    drafted(project, &format!("set -e; {script}; touch fine; ls -d {}", paths.join(" "))).ok();
    draft(project, &["apply", "d", "--force"]).says("withheld").ok();
    assert!(exists(project, "fine"));
    paths.iter().for_each(|path| assert!(!exists(project, path), "{path} has landed"));
}

#[test]
fn what_git_obeys_never_lands_in_a_repository() {
    let project = Project::new();
    repository(&project);
    project
        .unjailed("git config core.hooksPath tools/hooks; git config include.path ../extra")
        .ok();
    project.unjailed("rm -r .git/hooks; git init -q vendor/nested").ok();
    let script = "mkdir -p .git/hooks real/hooks .git/modules/m/hooks; ln -s real tools; \
                  ln -s ../real .git/worktrees; touch real/hooks/pre-commit .git/hooks/pre-push extra HEAD \
                  vis-jail.yml .git/modules/m/config .git/modules/m/hooks/x vendor/nested/.git/hooks/x; \
                  git -C vendor/nested config core.fsmonitor x; git branch config; echo .. > .git/commondir";
    let paths = [
        "tools",
        ".git/hooks",
        ".git/commondir",
        ".git/worktrees",
        ".git/modules/m/config",
        ".git/modules/m/hooks/x",
        "extra",
        "HEAD",
        "vis-jail.yml",
        "vendor/nested/.git/hooks/x",
    ];
    never_lands(&project, script, &paths);
    assert!(!project.read("vendor/nested/.git/config").contains("fsmonitor"));
    assert!(exists(&project, ".git/refs/heads/config"));
}

#[test]
fn a_new_repository_lands_without_what_would_run() {
    let project = Project::new();
    let script = "git init -q plain; git init -q armed; git -C armed config core.fsmonitor x; \
                  touch armed/.git/hooks/pre-commit; mkdir a b; echo gitdir: x > a/.git; ln -s x b/.GIT";
    let paths = ["armed/.git/config", "armed/.git/hooks/pre-commit", "a/.git", "b/.GIT"];
    never_lands(&project, script, &paths);
    assert!(exists(&project, "plain/.git/config"));
    project.unjailed("git -C plain status && git -C armed status").ok();
}

#[test]
fn replacing_a_parent_does_not_replace_what_is_protected_by_now() {
    let project = Project::new();
    project.write("tools/hooks/pre-commit", "host");
    project.write("tools/other", "host");
    drafted(&project, "rm -r tools && mkdir -p real/hooks && ln -s real tools").ok();
    project.unjailed("git init -q && git config core.hooksPath tools/hooks").ok();
    draft(&project, &["apply", "d", "--force"]).says("tools/hooks, which is protected").ok();
    assert!(!project.path("tools").is_symlink());
    assert_eq!(project.read("tools/hooks/pre-commit"), "host");
}

#[test]
fn the_rules_of_the_run_bind_the_apply() {
    let project = Project::new();
    project.write("~/strict.yml", "jail: {filesystem: {deny_write: ['**/*.{key,pem}']}}");
    project.jailed_with(&["--draft", "d", "--config", "../strict.yml"], "touch a.key fine").ok();
    draft(&project, &["apply", "d"]).says("the draft's last run").ok();
    assert!(exists(&project, "fine") && !exists(&project, "a.key"));
}

#[test]
fn unprotect_lets_a_git_config_land() {
    let project = Project::new();
    repository(&project);
    deny(&project, "unprotect: [.git/config]");
    drafted(&project, "git config user.name Somebody").ok();
    draft(&project, &["apply", "d", "--vanilla"]).says("protected as git config").ok();
    assert!(!project.read(".git/config").contains("Somebody"));
    draft(&project, &["apply", "d"]).ok();
    assert!(project.read(".git/config").contains("Somebody"));
}

fn stdin_is_no_way_to_the_hosts_file(project: &Project) {
    project.write("~/code/app/file", "host");
    let shared = "workspace: {filesystem: [{id: code, path: ~/code, draft: shared}]}\n\
                  jail: {filesystem: {allow: [code]}}";
    let script = "-c 'cat; echo changed >/dev/stdin' <file";
    let run =
        format!("{} run --backend {} --draft d", crate::rig::binary().display(), project.backend);
    for config in ["", shared] {
        project.global_config(config);
        project
            .unjailed(&format!("cd ~/code/app; git init -q; {run}{} {script}", config.len()))
            .prints("host");
        assert_eq!(project.read("~/code/app/file"), "host");
    }
    project.unjailed(&format!("cd ~/code/app; sh {script}; cat file")).prints("changed");
}
