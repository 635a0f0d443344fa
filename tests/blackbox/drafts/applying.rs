//! The diff, conflicts, and applying a part.

use super::*;

#[test]
fn the_diff_has_a_summary_and_is_a_patch() {
    let project = Project::new();
    let files = "printf 'a\\r\\nb\\r\\n' > dos; seq 9 > edited; echo x | tee deleted tool same";
    project.unjailed(files).ok();
    let script = "printf 'a\\r\\nc\\r\\n' > dos; sed -i s/5/five/ edited; rm deleted; chmod 755 tool; \
                  echo x > same; mkdir new; printf '\\tend' > new/file; touch empty; ln -s edited link";
    drafted(&project, script).ok();
    let expected = [
        "deleted deleted",
        "modified dos",
        "modified edited",
        "added empty",
        "added link",
        "added new/",
        "added new/file",
        "modified tool (644 to 755)",
    ];
    assert_eq!(summary(&project), expected);
    project.write("~/patch", &draft(&project, &["diff", "d"]).prints("-5\n+five\n").stdout);
    project.unjailed("cp -a . ../copy && cd ../copy && git apply ../patch").ok();
    draft(&project, &["apply", "d"]).prints("applied 8 changes").ok();
    assert_eq!(snapshot(&project.workspace), snapshot(&project.path("~/copy")));
}

#[test]
fn json_says_everything_about_a_change() {
    let project = Project::new();
    drafted(&project, "true").ok();
    assert_eq!(draft(&project, &["diff", "d", "--json"]).ok(), "[]");
    drafted(&project, "printf 'a\\033\\n' > a; printf '\\0' > b; truncate -s 9M c; mkfifo d").ok();
    let json: serde_json::Value =
        serde_json::from_str(draft(&project, &["diff", "d", "--json"]).ok()).unwrap();
    let first = serde_json::json!({
        "path": project.path("a"), "change": "added", "status": "ready", "reason": null, "note": null,
        "before": null, "after": {"type": "file", "mode": "644", "size": 3},
        "content": "text", "patch": "@@ -0,0 +1 @@\n+a\u{1b}\n",
    });
    assert_eq!(json[0], first);
    assert_eq!(
        [&json[1]["content"], &json[2]["content"], &json[3]["status"]],
        ["binary", "too_large", "withheld"]
    );
}

#[test]
fn a_terminal_gets_colours_and_a_pager() {
    let project = Project::new();
    project.write_program("bin/sed", "#!/bin/sh\necho planted");
    drafted(&project, "echo new > file").ok();
    let mut command = project.command("script");
    command.args([
        "-qec",
        &format!("{} draft diff d", crate::rig::binary().display()),
        "/dev/null",
    ]);
    let tools = project.write_program("~/tools/sed", "#!/bin/sh\necho planted").with_file_name("");
    project.jailed_with(&["--rw", tools.to_str().unwrap()], "true").ok();
    command.env("PATH", format!("{}:{}:/usr/bin", project.path("bin").display(), tools.display()));
    command.env("TERM", "xterm").env("PAGER", "sed s/^/paged:/");
    command.outcome().prints("paged:\u{1b}[32m+new");
}

#[test]
fn a_large_new_folder_takes_one_line() {
    let project = Project::new();
    drafted(&project, "mkdir many; cd many; touch $(seq 30); mkfifo odd; touch ../z").ok();
    let odd = "added many/odd (withheld: it is a FIFO, a socket or a device)";
    assert_eq!(summary(&project), ["added many/ (with 31 paths)", odd, "added z"]);
}

#[test]
fn what_the_user_changed_is_never_overwritten() {
    let cases = [
        ("echo draft > a/file", "echo user > a/file"),
        ("echo draft > a/file", "cp -p a/file t; echo user > a/file; touch -r t a/file"),
        ("echo draft > a/file", "rm a/file"),
        ("echo draft > a/file", "chmod +x a/file"),
        ("echo draft > a/file", "mv a gone; mv b a"),
        ("echo draft > a/new", "echo user > a/new"),
        ("echo draft > a/new", "rm -r a"),
        ("echo draft > a/new", "rm -r a; ln -s b a"),
        ("rm a/file", "echo user > a/file"),
        ("rm -r a", "echo user > a/new"),
        ("rm -r a", "mv b a/"),
        ("rm -r a; mkdir a", "echo user > a/new"),
        ("rm -r a; mkdir a", "mv a gone; mv b a"),
        ("mkdir c; echo draft > c/file", "mv b c"),
        ("chmod 700 a", "chmod 750 a"),
    ];
    for (in_draft, on_host) in cases {
        let project = Project::new();
        project.write("a/file", "host\n");
        project.write("b/file", "else\n");
        drafted(&project, &format!("{in_draft}; touch fine")).ok();
        // File times move in ticks.
        project.unjailed(&format!("sleep 0.02; {on_host}")).ok();
        let before = snapshot(&project.workspace);
        let outcome = draft(&project, &["apply", "d"]);
        assert_eq!(snapshot(&project.workspace), before, "{in_draft} / {on_host}");
        outcome.exits(1).says("conflict: it was").says("nothing was applied");
        draft(&project, &["apply", "d", "fine"]).prints("applied 1 change;").ok();
        draft(&project, &["apply", "d"]).exits(1);
        draft(&project, &["apply", "d", "--force"]).prints("has been removed").ok();
    }
}

#[test]
fn the_first_commit_after_an_empty_one_is_no_conflict() {
    let project = Project::new();
    project.unjailed(&format!("git init -q && {COMMIT} --allow-empty -m empty")).ok();
    drafted(&project, &format!("touch file && git add . && {COMMIT} -m first")).ok();
    draft(&project, &["apply", "d"]).prints("has been removed").ok();
}

#[test]
fn changes_that_do_not_meet_are_no_conflict() {
    let project = Project::new();
    project.unjailed("mkdir a b; touch a/file b/file same").ok();
    drafted(&project, "echo x | tee a/file b/file same; chmod 700 a").ok();
    project.unjailed("sleep 0.02; touch a/new; chmod 750 b; echo x > same").ok();
    assert_eq!(
        summary(&project),
        ["modified a/ (755 to 700)", "modified a/file", "modified b/file"]
    );
    draft(&project, &["apply", "d"]).ok();
    assert_eq!(project.unjailed("stat -c %a a b; ls a").ok(), "700\n750\nfile\nnew");
}

#[test]
fn what_the_user_staged_is_a_conflict() {
    let project = Project::new();
    repository(&project);
    drafted(&project, "git update-index --force-write-index --index-version 4").ok();
    assert_eq!(summary(&project), [""; 0]);
    drafted(&project, "touch theirs && git add theirs").ok();
    project.unjailed("touch mine && git add mine").ok();
    draft(&project, &["apply", "d"]).exits(1).says(".git/index");
}

#[test]
fn a_part_can_be_applied_and_the_draft_goes_on() {
    let project = Project::new();
    project.unjailed("mkdir src; echo host | tee src/a src/b src/gone").ok();
    drafted(&project, "echo one | tee src/a src/b; rm src/gone; mkdir -p x/y; touch x/y/z x/w")
        .ok();
    draft(&project, &["apply", "d", "src/a", "typo"]).exits(2).says("no change at typo");
    draft(&project, &["apply", "d", "-C", "src", "--workspace", "..", "a", "gone", "../x/y"]).ok();
    assert_eq!(summary(&project), ["modified src/b", "added x/w"]);
    assert_eq!(draft(&project, &["diff", "d", "x", "--summary"]).ok(), "added    x/w");

    project.unjailed("echo user | tee src/gone x/y/z").ok();
    assert_eq!(drafted(&project, "cat src/gone x/y/z; echo two >> src/a").ok(), "user\nuser");
    draft(&project, &["apply", "d"]).prints("has been removed").ok();
    assert_eq!(project.unjailed("cat src/a src/b src/gone").ok(), "one\ntwo\none\nuser");
}

#[test]
fn a_landed_folder_is_the_users_again() {
    let project = Project::new();
    project.write("replaced/old", "");
    drafted(&project, "rm -r replaced; mkdir replaced added; touch replaced/new added/new rest")
        .ok();
    draft(&project, &["apply", "d", "replaced", "added"]).ok();
    project.unjailed("rm -r added; echo user | tee replaced/new replaced/more").ok();
    assert_eq!(summary(&project), ["added rest"]);
}

#[test]
fn landed_files_are_new_and_keep_their_order() {
    let project = Project::new();
    drafted(&project, "touch -d 2001-01-01 z-built; touch -d 2002-01-01 a-source").ok();
    project.unjailed("touch -d '1 second ago' host").ok();
    draft(&project, &["apply", "d"]).ok();
    assert_eq!(project.unjailed("ls -t").ok(), "a-source\nz-built\nhost");
}

#[test]
fn a_draft_of_another_format_is_refused_and_can_be_discarded() {
    let project = Project::new();
    drafted(&project, "touch file").ok();
    project.unjailed("sed -i '1s/draft 1/draft 2/' ~/.local/state/*/drafts.v1/*/d/record").ok();
    draft(&project, &["apply", "d"]).exits(2).says("another version of vis-jail");
    project.run(IN_DRAFT).arg("true").outcome().exits(2).says("another version of vis-jail");
    draft(&project, &["list"]).prints("unreadable");
    draft(&project, &["discard", "d"]).ok();
    assert!(!exists(&project, "file"));
}
