//! An apply that is killed, or that fills the disk, loses nothing and can be run again.

use std::os::unix::process::ExitStatusExt;

use super::*;

const SETUP: &str = "mkdir -p edited gone/in swap/in sealed; touch sealed/file; chmod 555 sealed; \
    for n in 1 2 3; do echo old | tee edited/$n gone/in/$n swap/in/$n file$n; done; ln gone/in/1 gone/twin";
const CHANGES: &str = "for n in 1 2; do echo new >> edited/$n; done; chmod 600 edited/3; chmod 700 edited; \
    rm -r gone swap file1 file2; echo new > swap; mkdir -p file1/in; echo new > file1/in/a; \
    ln -s swap file2; mv file3 file4; chmod 755 sealed; echo new > sealed/new; chmod 555 sealed";

/// Kills an apply just before its `count`th call of one kind. Tells whether it got that far.
fn apply_until(project: &Project, call: &str, count: usize) -> bool {
    let mut command = project.command("strace");
    command.args(["-o", "/dev/null", "-e", &format!("trace={call}"), "-e"]);
    command.arg(format!("inject={call}:signal=KILL:when={count}"));
    let outcome = command.arg(crate::rig::binary()).args(["draft", "apply", "d"]).outcome();
    outcome.status.signal() == Some(libc::SIGKILL) || outcome.ok().is_empty()
}

/// Each file is as it was or as it will be, and what is left can be applied.
#[track_caller]
fn check_and_finish(project: &Project, ends: &[&BTreeMap<PathBuf, (u32, Vec<u8>)>; 2]) {
    for (path, found) in snapshot(&project.workspace) {
        let is_whole = ends.iter().any(|end| end.get(&path).is_some_and(|it| it.1 == found.1));
        assert!(is_whole || path.to_string_lossy().contains(".vis-jail-"), "{path:?}: {found:?}");
    }
    let outcome = draft(project, &["apply", "d"]);
    assert!(
        outcome.status.success() || outcome.stderr.contains("no draft of that name"),
        "{outcome:?}"
    );
    assert_eq!(&snapshot(&project.workspace), ends[1]);
}

#[test]
fn a_kill_before_any_change_to_the_disk_loses_nothing() {
    let direct = Project::new();
    direct.unjailed(SETUP).ok();
    let before = snapshot(&direct.workspace);
    direct.unjailed(CHANGES).ok();
    let after = snapshot(&direct.workspace);

    let mut kills = 0;
    for call in ["/^rename", "unlinkat", "mkdirat", "symlinkat", "copy_file_range", "/chmod"] {
        for count in 1..=16 {
            let project = Project::new();
            project.unjailed(SETUP).ok();
            drafted(&project, CHANGES).ok();
            if !apply_until(&project, call, count) {
                break;
            }
            kills += 1;
            check_and_finish(&project, &[&before, &after]);
        }
    }
    assert!(kills > 30, "only {kills} kills");
}

#[test]
fn kills_at_random_moments_lose_nothing() {
    let setup = "for n in $(seq 20); do mkdir $n; (cd $n; touch $(seq 20)); done";
    let changes = "rm -r 1?; for f in ?/*; do echo $f > $f; done; cp -r 1 new";
    let (project, direct) = (Project::new(), Project::new());
    project.unjailed(setup).ok();
    let before = snapshot(&project.workspace);
    direct.unjailed(&format!("{setup}; {changes}")).ok();
    drafted(&project, changes).ok();

    // Each attempt takes up what the last one left, and lives a little longer.
    let (mut lifetime, mut kills) = (std::time::Duration::from_millis(2), 0);
    loop {
        let mut apply = project.vis_jail(&["draft", "apply", "d"]);
        let mut apply = apply.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(lifetime);
        apply.kill().unwrap();
        if apply.wait().unwrap().signal().is_none() {
            break;
        }
        (lifetime, kills) = (lifetime.mul_f64(1.17), kills + 1);
    }
    assert!(kills > 0);
    check_and_finish(&project, &[&before, &snapshot(&direct.workspace)]);
}

#[test]
fn discarding_after_a_kill_leaves_nothing_behind() {
    let project = Project::new();
    project.unjailed(SETUP).ok();
    let before = snapshot(&project.workspace);
    drafted(&project, CHANGES).ok();
    assert!(apply_until(&project, "symlinkat", 1));
    assert_ne!(snapshot(&project.workspace), before);
    draft(&project, &["discard", "d"]).ok();
    assert_eq!(snapshot(&project.workspace), before);
}

#[test]
fn a_full_disk_changes_nothing() {
    let project = Project::new();
    let script = "cd ../small; echo old | tee a z >/dev/null; head -c 600K /dev/zero > filler
        $VIS run --draft d -c 'echo new > a; head -c 600K /dev/urandom > big; rm z'
        $VIS draft apply d; echo status $?; echo $(ls -A) $(cat a)
        rm filler; $VIS draft apply d >/dev/null; echo $(ls -A) $(cat a) $(wc -c < big)";
    let outcome = with_mount(&project, "../small", "1m", script);
    assert_eq!(outcome.says("No space left").ok(), "status 125\na filler z old\na big new 614400");
}

#[test]
fn a_draft_that_has_filled_its_disk_can_be_applied_later_or_discarded() {
    let project = Project::new();
    let script = "export XDG_STATE_HOME=$HOME/state; echo old > a
        $VIS run --draft d -c 'echo new > a'; $VIS run --draft e -c 'cat /dev/zero > big'
        $VIS draft apply d; echo status $? $(ls -A) $(cat a)
        $VIS draft discard e && $VIS draft apply d >/dev/null; cat a";
    let outcome = with_mount(&project, "../state", "1m", script);
    assert_eq!(outcome.says("No space left").ok(), "status 125 a old\nnew");
}

/// The host's files are as a killed apply leaves them.
#[test]
fn what_has_landed_can_be_named_again_and_built_on() {
    let project = Project::new();
    project.unjailed("echo old | tee a b gone").ok();
    drafted(&project, "echo new | tee a b; rm gone").ok();
    project.unjailed("sleep 0.02; echo new >t; mv t a; rm gone").ok();
    draft(&project, &["diff", "d", "a", "gone", "b"]).prints("modified b").ok();
    drafted(&project, "echo newer >a").ok();
    draft(&project, &["apply", "d", "a", "gone", "b"]).prints("applied 2 changes").ok();
}

#[test]
fn a_forced_apply_that_fails_leaves_the_conflict() {
    let project = Project::new();
    project.write("file", "old");
    drafted(&project, "head -c 1M /dev/urandom >file").ok();
    project.unjailed("sleep 0.02; echo user >file").ok();
    let forced = format!("ulimit -f 100; {} draft apply d --force", crate::rig::binary().display());
    assert!(!project.unjailed(&forced).status.success());
    draft(&project, &["apply", "d"]).exits(1).says("conflict");
    assert_eq!(project.read("file"), "user\n");
}

#[test]
fn naming_a_link_that_has_landed_selects_nothing_behind_it() {
    let project = Project::new();
    project.write("src/x", "old");
    drafted(&project, "ln -s src current; echo new >src/x").ok();
    project.unjailed("ln -s src current").ok();
    draft(&project, &["apply", "d", "current"]).ok();
    assert_eq!(project.read("src/x"), "old");
}

#[test]
fn a_file_root_that_has_landed_can_be_built_on() {
    let project = Project::new();
    let notes = project.write("~/notes", "old");
    let flags = ["--draft", "d", "--rw", notes.to_str().unwrap()];
    project.jailed_with(&flags, "echo new >~/notes").ok();
    project.unjailed("sleep 0.02; echo new >~/t; mv ~/t ~/notes").ok();
    project.jailed_with(&flags, "echo newer >~/notes").ok();
    draft(&project, &["apply", "d", "--rw", flags[3]]).ok();
    assert_eq!(project.read(&notes), "newer\n");
}
