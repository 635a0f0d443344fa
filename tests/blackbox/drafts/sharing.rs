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

/// How the run that the user works beside comes to an end.
#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Clean,
    Killed,
    KilledAndContinued,
    KilledBeforeTheCensus,
}

/// The user acts between two steps of the draft's first run.
fn work_beside(first: &str, on_host: &str, second: &str, end: End) -> Project {
    let project = Project::new();
    let tree =
        "mkdir -p a/in b/in; echo one | tee a/file a/in/file; echo two | tee b/file b/in/file";
    project.unjailed(&format!("{tree}; touch a/only")).ok();
    let listings = "~/.local/state/*/drafts.v1/*/d/listings";
    let mut shell = Shell::start(&project);
    eventually("the host is listed", || {
        project.unjailed(&format!("test -s {listings}")).status.success()
    });
    shell.ask(first);
    // File times move in ticks.
    project.unjailed(&format!("sleep 0.02; {on_host}")).ok();
    assert_eq!(shell.ask(second), "");
    if end == End::Clean {
        shell.end();
        return project;
    }
    shell.0.kill().unwrap();
    shell.0.wait().unwrap();
    eventually("the draft is free", || !draft(&project, &["list"]).stdout.contains("in use"));
    match end {
        End::KilledAndContinued => drop(drafted(&project, "true").ok()),
        End::KilledBeforeTheCensus => drop(project.unjailed(&format!("rm {listings}")).ok()),
        _ => {}
    }
    project
}

#[track_caller]
fn assert_conflicts(project: &Project, arguments: &[&str], case: &str) {
    let before = snapshot(&project.workspace);
    let outcome = draft(project, arguments);
    assert_eq!(snapshot(&project.workspace), before, "{case}");
    outcome.exits(1).says("conflict");
}

#[test]
fn a_folder_that_is_swapped_during_a_run_is_a_conflict() {
    let (edit, swap) = ("echo draft > a/file", "mv a gone; mv b a; touch a/new");
    let cases = [
        (edit, "mv a gone; mv b a", "true", "a/file"),
        (edit, swap, "true", "a/file"),
        ("cat a/file", swap, edit, "a/file"),
        ("echo draft > a/in/file", swap, "true", "a/in/file"),
        ("rm a/file", swap, "true", "a/file"),
        ("rm -r a", swap, "true", "a/file"),
        ("mkdir c; echo draft > c/file", "mv b c; touch c/new", "true", "c/file"),
        (edit, "chmod 700 a; touch a/new", "true", "a"),
    ];
    for (first, on_host, second, path) in cases {
        for end in [End::Clean, End::Killed, End::KilledAndContinued, End::KilledBeforeTheCensus] {
            let project = work_beside(first, on_host, &format!("{second}; touch fine"), end);
            let case = format!("{first} / {on_host} / {second} / {end:?}");
            assert_conflicts(&project, &["apply", "d", path], &case);
            draft(&project, &["apply", "d", "fine"]).ok();
            assert_conflicts(&project, &["apply", "d", path], &format!("{case}, after a part"));
        }
    }
}

#[test]
fn a_folder_that_is_moved_in_between_runs_is_a_conflict() {
    let project = work_beside("mkdir c; echo draft > c/file", "true", "true", End::Clean);
    project.unjailed("mv b c; touch c/new").ok();
    assert_conflicts(&project, &["apply", "d"], "at once");
    drafted(&project, "sleep 0.1").ok();
    assert_conflicts(&project, &["apply", "d"], "after another run");
}

#[test]
fn a_folder_that_is_moved_into_a_removed_one_stays_after_a_kill() {
    let project = work_beside("rm -r a", "true", "true", End::Clean);
    project.unjailed("mv b a/; sleep 0.02").ok();
    drop(waiting(&project, &[], "sleep 0.1"));
    eventually("the draft is free", || !draft(&project, &["list"]).stdout.contains("in use"));
    assert_conflicts(&project, &["apply", "d", "a/b/file"], "");
}

#[test]
fn a_folder_that_is_moved_into_a_removed_one_stays_when_the_draft_makes_its_own() {
    let project = work_beside("rm -r a", "true", "true", End::Clean);
    project.unjailed("mv b a/; sleep 0.02").ok();
    drafted(&project, "mkdir -p a/b; sleep 0.1").ok();
    assert_conflicts(&project, &["apply", "d"], "");
}

#[test]
fn a_folder_that_only_the_user_has_removed_stays_away() {
    for first in ["rm a/in/file", "touch a/t; rm a/t"] {
        let project = work_beside(first, "rm -r a", "touch fine", End::Clean);
        draft(&project, &["apply", "d"]).prints("applied 1 change").ok();
        assert!(!exists(&project, "a"));
    }
}

#[test]
fn temporary_files_in_a_folder_that_the_draft_has_replaced_are_no_conflict() {
    let (first, on_host) = ("rm -r a; mkdir -p a/in", "touch a/t a/in/t; rm a/t a/in/t");
    draft(&work_beside(first, on_host, "true", End::Clean), &["apply", "d"]).ok();
}

#[test]
fn a_refused_launch_leaves_no_copy_of_a_file_root() {
    let project = Project::new();
    let notes = project.write("~/notes", "old");
    drafted(&project, "touch other").ok();
    let refused = ["--read-only", "--rw", notes.to_str().unwrap(), "true"];
    project.run(IN_DRAFT).args(refused).outcome().exits(2);
    project.write(&notes, "the user's");
    let read = format!("cat {}", notes.display());
    assert_eq!(project.jailed_with(&[IN_DRAFT, &refused[1..3]].concat(), &read).ok(), "the user's");
}

#[test]
fn a_mode_that_only_the_user_has_changed_stays() {
    let project = work_beside("echo x | tee a/file >rest", "true", "true", End::Clean);
    draft(&project, &["apply", "d", "a"]).ok();
    project.unjailed("chmod 700 a").ok();
    drafted(&project, "touch a/new").ok();
    project.unjailed("chmod 755 a").ok();
    assert_eq!(summary(&project), ["added a/new", "added rest"]);
}

#[test]
fn an_empty_folder_of_the_drafts_own_is_not_dropped() {
    let project = work_beside("rm -r a; mkdir a", "rm -r a", "true", End::Clean);
    assert_conflicts(&project, &["apply", "d"], "");
    draft(&project, &["apply", "d", "--force"]).ok();
    assert!(project.path("a").is_dir());
}

#[test]
fn a_file_root_whose_folder_is_swapped_during_a_run_is_a_conflict() {
    let project = Project::new();
    let settings = project.write("~/app/settings", "one");
    project.write("~/backup/settings", "two");
    let path = settings.to_str().unwrap();
    let mut jail = waiting(&project, &["--rw", path], &format!("echo draft >{path}"));
    project.unjailed("mv ~/app ~/old; mv ~/backup ~/app").ok();
    drop(jail.0.stdin.take());
    jail.0.wait().unwrap();
    draft(&project, &["apply", "d", "--rw", path]).exits(1).says("conflict");
    assert_eq!(project.read(&settings), "two");
}

#[test]
fn a_mode_that_the_draft_puts_back_after_a_partial_apply_lands() {
    let project = work_beside("echo x | tee a/file >rest", "true", "true", End::Clean);
    draft(&project, &["apply", "d", "a"]).ok();
    project.unjailed("chmod 700 a").ok();
    drafted(&project, "chmod 755 a").ok();
    assert_eq!(summary(&project), ["modified a/ (700 to 755)", "added rest"]);
}

#[test]
fn copying_the_users_edit_up_does_not_lift_its_conflict() {
    let project = work_beside("touch other rest", "echo user >a/file", "true", End::Clean);
    drafted(&project, "sleep 0.02; touch a/file").ok();
    draft(&project, &["apply", "d", "other"]).ok();
    drafted(&project, "rm a/file").ok();
    assert_conflicts(&project, &["apply", "d"], "");
}

#[test]
fn a_first_launch_that_was_killed_leaves_no_copy() {
    let project = Project::new();
    let notes = project.write("~/notes", "old");
    let flags = ["--draft", "d", "--rw", notes.to_str().unwrap()];
    drop(waiting(&project, &flags[2..], "true"));
    eventually("the draft is free", || !draft(&project, &["list"]).stdout.contains("in use"));
    project.unjailed("cd ~/.local/state/*/drafts.v1/*/d && rm record run").ok();
    project.write(&notes, "the user's");
    assert_eq!(project.jailed_with(&flags, &format!("cat {}", flags[3])).ok(), "the user's");
}

#[test]
fn a_folder_that_the_draft_makes_again_or_changes_is_not_dropped() {
    let project =
        work_beside("mkdir out; touch out/x rest; chmod 700 b", "true", "true", End::Clean);
    draft(&project, &["apply", "d", "out"]).ok();
    project.unjailed("rm -r out b").ok();
    drafted(&project, "mkdir out").ok();
    let changes = summary(&project);
    assert!(changes[0].starts_with("added b/ (conflict"), "{changes:?}");
    assert_eq!(changes[1..], ["added out/", "added rest"]);
}

#[test]
fn a_folder_that_is_swapped_before_the_draft_touches_it_is_a_conflict() {
    for later in ["echo draft >a/file", "rm -r a; mkdir a"] {
        let project = work_beside("touch other", "true", "true", End::Clean);
        project.unjailed("mv a gone; mv b a; sleep 0.02").ok();
        drafted(&project, later).ok();
        assert_conflicts(&project, &["apply", "d"], later);
    }
}

#[test]
fn a_swapped_folder_keeps_its_mode() {
    let project = Project::new();
    project.unjailed("mkdir -p a/in b/in; chmod 700 b/in; sleep 0.02").ok();
    let mut shell = Shell::start(&project);
    shell.ask("touch a/in/new");
    project.unjailed("sleep 0.02; mv a gone; mv b a").ok();
    shell.end();
    assert_conflicts(&project, &["apply", "d"], "");
}

#[test]
fn a_name_that_is_added_to_a_removed_folder_leaves_the_others_ready() {
    let project = work_beside("rm -r a", "touch a/new", "true", End::Clean);
    assert_conflicts(&project, &["apply", "d"], "");
    draft(&project, &["apply", "d", "a/file"]).ok();
}

#[test]
fn a_file_root_that_a_killed_run_did_not_touch_is_no_change() {
    let project = Project::new();
    let notes = project.write("~/notes", "old");
    let flags = ["--rw", notes.to_str().unwrap()];
    drop(waiting(&project, &flags, "touch other"));
    eventually("the draft is free", || !draft(&project, &["list"]).stdout.contains("in use"));
    project.write(&notes, "the user's");
    assert_eq!(summary(&project), ["added other"]);
    let read = format!("cat {}", notes.display());
    assert_eq!(project.jailed_with(&[IN_DRAFT, &flags].concat(), &read).ok(), "the user's");
}

#[test]
fn a_file_that_is_edited_and_later_deleted_does_not_come_back() {
    let project = work_beside("echo draft > a/file", "echo user > a/file", "true", End::Clean);
    project.unjailed("rm a/file").ok();
    assert_conflicts(&project, &["apply", "d"], "");
}

#[test]
fn work_in_a_copy_only_root_around_the_workspace_is_no_conflict() {
    let project = Project::new();
    project.write("inner/file", "host");
    project.unjailed("git init -q inner").ok();
    project.global_config(&format!(
        "workspace: {{filesystem: [{{id: r, path: {}, access: rw, draft: copy-only}}]}}\n\
         jail: {{filesystem: {{allow: [r]}}}}",
        project.workspace.display()
    ));
    let mut jail = waiting(&project, &["-C", "inner"], "echo drafted >file");
    project.unjailed("sleep 0.02; touch note").ok();
    drop(jail.0.stdin.take());
    jail.0.wait().unwrap();
    draft(&project, &["apply", "d", "-C", "inner"]).ok();
    assert_eq!(project.read("inner/file"), "drafted\n");
}

#[test]
fn a_file_that_is_deleted_during_a_run_does_not_come_back() {
    let cases = [
        ("echo draft > a/file", "rm a/file"),
        ("sed -i s/one/draft/ a/in/file", "rm -r a"),
        ("echo draft > a/only", "mv a gone; mv b a"),
    ];
    for (first, on_host) in cases {
        for end in [End::Clean, End::Killed, End::KilledAndContinued] {
            let project = work_beside(first, on_host, "true", end);
            assert_conflicts(&project, &["apply", "d"], &format!("{first} / {on_host} / {end:?}"));
        }
    }
}

#[test]
fn work_in_the_same_folders_during_a_run_is_no_conflict() {
    let on_host = "touch mine a/mine a/in/mine; rm a/only; sleep 0.02; chmod 755 a";
    for end in [End::Clean, End::Killed, End::KilledAndContinued] {
        let project = work_beside("echo x > a/file", on_host, "echo x | tee a/in/file >a/new", end);
        draft(&project, &["apply", "d"]).prints("applied 3 changes").ok();
    }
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
