//! The user works on while a draft is open, and loses nothing by it.

use super::*;
use crate::rig::{Background, eventually};

/// Starts a draft that runs a script and then waits, as a long session does.
fn waiting(project: &Project, flags: &[&str], script: &str) -> Background {
    let mut run = project.run(IN_DRAFT);
    run.args(flags).args(["-c", &format!("{script}; echo; read -r _")]);
    let mut jail = Background::start(run.stdout(std::process::Stdio::piped()));
    std::io::Read::read_exact(jail.0.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    jail
}

#[test]
fn a_folder_that_is_swapped_after_a_kill_is_a_conflict() {
    let project = Project::new();
    project.write("one/file", "first");
    project.write("two/file", "second");
    drop(waiting(&project, &[], "echo drafted >one/file"));
    project.unjailed("sleep 0.02; mv one old; mv two one").ok();
    eventually("apply finds the conflict", || {
        draft(&project, &["apply", "d"]).status.code() == Some(1)
    });
    assert_eq!(project.read("one/file"), "second");
}

#[test]
fn a_file_root_that_only_the_user_edits_is_no_change() {
    let project = Project::new();
    let file = project.write("~/settings.json", "old");
    let mut jail = waiting(&project, &["--rw", file.to_str().unwrap()], "true");
    project.write(&file, "newer");
    jail.0.wait().unwrap();
    assert_eq!(summary(&project), [""; 0]);
}

#[test]
fn a_refreshed_index_does_not_hide_the_users_next_commit() {
    let project = Project::new();
    repository(&project);
    drafted(&project, "touch -d yesterday tracked; git status").ok();
    project.unjailed(&format!("touch new && git add new && {COMMIT} -m second")).ok();
    assert_eq!(drafted(&project, "git status --short").ok(), "");
}

#[test]
fn moving_a_nested_repository_loses_neither_config_nor_hooks() {
    let project = Project::new();
    project
        .unjailed("git init -q plain && git init -q own && git -C own config alias.x '!true'")
        .ok();
    project.write("own/.git/hooks/pre-commit", "kept");
    drafted(&project, "mv own moved && rm -rf plain").ok();
    draft(&project, &["apply", "d"]).ok();
    assert!(project.read("own/.git/config").contains("alias") && !exists(&project, "plain"));
    assert_eq!(project.read("own/.git/hooks/pre-commit"), "kept");
}

#[test]
fn a_copy_only_root_that_is_missing_never_lands() {
    let project = Project::new();
    project.global_config(
        "workspace: {filesystem: [{id: out, path: ~/project/target, draft: copy-only, optional: true}]}\n\
         jail: {filesystem: {allow: [out]}}",
    );
    drafted(&project, "mkdir target && touch target/built source").ok();
    assert_eq!(summary(&project), ["added source"]);
}

#[test]
fn a_read_only_run_does_not_pass_for_the_draft() {
    let project = Project::new();
    drafted(&project, "touch new").ok();
    project.run(IN_DRAFT).args(["--read-only", "true"]).outcome().exits(2).says("not the draft's");
}
