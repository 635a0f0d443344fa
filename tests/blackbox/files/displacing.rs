//! Neither a project's config nor what a jail writes can take a protection away.

use std::collections::BTreeSet;

use super::{Files, Session};
use crate::rig::{Finish, Project, eventually};

crate::on_namespace_backends!(
    a_worktree_keeps_its_pointer,
    a_jail_that_moves_mount_points_gets_nothing_made_in_a_root,
    a_writable_root_in_a_read_only_one_stays_writable,
    a_jail_that_moves_mount_points_makes_no_launch_miss_a_cover,
    a_workspace_in_a_read_only_root_cannot_be_moved,
    a_root_that_another_jail_has_moved_stops_the_jail,
    a_submodules_name_lifts_no_guard,
    a_floating_pattern_unpins_nothing,
    newly_named_hooks_are_protected_whatever_covers_the_config,
    a_redirect_that_is_a_hard_link_is_moved_aside,
);
crate::on_every_backend!(
    a_workspace_inside_a_root_keeps_its_protections,
    hooks_at_the_top_leave_a_workspace_writable
);

const SUBMODULE: &str = "printf '[submodule \"m\"]\\npath=m\\n' >.gitmodules";

fn a_worktree_keeps_its_pointer(project: &Project) {
    project.repository();
    project.unjailed("git worktree add -q ../w").ok();
    let chain = "mkdir -p m x/worktrees/y; echo gitdir: ../x/worktrees/y >m/.git
        echo $PWD/.git/worktrees/w >x/worktrees/y/commondir
        cd .git/worktrees/w; mkdir objects refs; touch config";
    project.jailed(&format!("{SUBMODULE}; {chain}")).ok();
    project.jailed("true").ok();
    assert!(project.path(".git/worktrees/w/commondir").exists());
}

fn a_submodules_name_lifts_no_guard(project: &Project) {
    project.repository();
    let mut session = Session::start(project);
    let name = project.path(".git/commondir").display().to_string();
    assert!(session.can(&format!(
        "{SUBMODULE}; git init -q m && git -C m config submodule.{name}.url u \
         && git config -f m/.gitmodules submodule.{name}.path n"
    )));
    name_new_hooks(project, &mut session);
    assert!(session.can("echo ../evil >.git/commondir"));
    assert!(session.end().contains("commondir.moved-by-vis-jail"));
}

/// Changes the host's config, and waits until the jail has followed.
fn name_new_hooks(project: &Project, session: &mut Session) {
    project.unjailed("mkdir hooks && git config core.hooksPath hooks").ok();
    eventually("the new hooks are protected", || !session.can("touch hooks/probe"));
}

fn newly_named_hooks_are_protected_whatever_covers_the_config(project: &Project) {
    project.repository();
    for keys in ["deny_exec: [./.git/config]", "filesystem: {deny_write: [.git/config]}"] {
        project.write("vis.yml", format!("jail: {{{keys}}}"));
        let mut session = Session::start(project);
        name_new_hooks(project, &mut session);
        session.end();
        project.unjailed("rm -r hooks && git config --unset core.hooksPath").ok();
    }
}

fn a_floating_pattern_unpins_nothing(project: &Project) {
    project.write("deploy/prod/key", "secret");
    project.write("vis.yml", "jail: {filesystem: {deny_read: ['**/prod']}}");
    for rule in ["deny_write: [deploy/prod]", "deny_read: [deploy/prod/key]"] {
        project.filesystem(rule);
        project.refused("mv deploy moved");
    }
}

fn a_redirect_that_is_a_hard_link_is_moved_aside(project: &Project) {
    project.repository();
    project.unjailed("touch vis.yml && ln vis.yml .git/commondir").ok();
    project.jailed("test ! -e .git/commondir").exits(0).says("moved aside");
}

fn a_workspace_inside_a_root_keeps_its_protections(project: &Project) {
    project.unjailed("mkdir -p ~/src/app/.vis && git init -q ~/src/app").ok();
    let script = "echo >.envrc; echo >.vis/config.yml";
    let mut run = project.run(&["--rw", "..", "-c", script]);
    run.current_dir(project.path("~/src/app")).outcome().exits(2).says("direnv");
    project.unjailed(&format!("cd ~/src/app; test ! -e .vis/config.yml && ({script})")).ok();
}

fn hooks_at_the_top_leave_a_workspace_writable(project: &Project) {
    project.repository();
    project.contained_with(&["--rw", ".git/hooks"], "touch .git/hooks/pre-commit");
    project.unjailed("git init -q inner && git -C inner config core.hooksPath .").ok();
    project.jailed_with(&["-C", "inner"], "touch alone").ok();
    project
        .jailed_with(&["-C", "inner", "--rw", project.workspace.to_str().unwrap()], "touch nested")
        .ok();
}

fn a_workspace_in_a_read_only_root_cannot_be_moved(project: &Project) {
    project.unjailed("git init -q ~/work/src/app").ok();
    project.contained_with(&["-C", "../work/src/app", "--ro", "~/work/src"], "mv ~/work ~/moved");
}

fn a_root_that_another_jail_has_moved_stops_the_jail(project: &Project) {
    project.filesystem(r#"deny_read: ["~/data/root/key"]"#);
    let key = project.write("~/data/root/key", "old");
    let root = key.parent().unwrap().to_str().unwrap();
    let script = "touch started; sleep 20; cat ~/moved/root/key";
    let outcome = std::thread::scope(|scope| {
        let jail = scope.spawn(|| project.jailed_with(&["--rw", root], script));
        eventually("it has started", || project.path("started").exists() || jail.is_finished());
        project.jailed("mv ~/data ~/moved").ok();
        project.unjailed("cd ~/data/root && echo new >t && mv t key && cat key").ok();
        jail.join().unwrap()
    });
    assert_eq!(outcome.exits(125).says("moved or removed its mount point").stdout, "");
}

fn a_writable_root_in_a_read_only_one_stays_writable(project: &Project) {
    project.repository();
    project.write("ref/out/file", "");
    let mut session = Session::of(project.run(&["--ro", "ref", "--rw", "ref/out", "sh"]));
    project.unjailed("sleep 0.02; touch ref/new").ok();
    name_new_hooks(project, &mut session);
    assert!(session.can("sleep 0.1; touch ref/out/more && ! touch ref/more"));
    session.end();
}

fn a_jail_that_moves_mount_points_makes_no_launch_miss_a_cover(project: &Project) {
    project.filesystem(r#"deny_read: ["~/data/root/key"]"#);
    project.write("~/data/root/key", "secret\n");
    project.write("~/data/root/ref/marker", "");
    let probe = "for _ in 1 2 3 4 5 6; do (cd ~/data/root && test -e ref/marker && echo inside && \
                 { cat key; touch ref/marker && echo written; }); done";
    let flags = ["--rw", "~/data/root", "--ro", "~/data/root/ref", "-c", probe];
    let seen = while_swapping(project, ["data", "decoy"], &flags);
    assert_eq!(seen.lines().collect::<BTreeSet<_>>(), ["inside"].into());
    project.unjailed(probe).prints("secret").prints("written");
}

fn a_jail_that_moves_mount_points_gets_nothing_made_in_a_root(project: &Project) {
    project.unjailed("mkdir -p ~/data ~/other/inner").ok();
    let flags = ["--rw", "~/data", "--ro", "~/other/inner", "echo", "started"];
    assert!(while_swapping(project, ["data", "other"], &flags).contains("started"));
    assert_eq!(project.unjailed("ls -A ~/data").ok(), "");
}

/// What many launches print while another jail swaps two folders of the private home.
fn while_swapping(project: &Project, folders: [&str; 2], arguments: &[&str]) -> String {
    let swaps = "import ctypes, os, sys
os.chdir(os.environ['HOME']); exchange = ctypes.CDLL(None).renameat2
one, other = map(os.fsencode, sys.argv[1:])
for top in one, other: os.makedirs(top + b'/root/ref')
open('project/started', 'w')
while not os.path.exists('project/done'): exchange(-100, one, -100, other, 2)";
    std::thread::scope(|scope| {
        let mover = scope.spawn(|| project.run(&["python3", "-c", swaps]).args(folders).outcome());
        eventually("it has started", || project.path("started").exists() || mover.is_finished());
        let seen = (0..60).map(|_| project.run(arguments).outcome().stdout).collect();
        project.write("done", "");
        mover.join().unwrap().ok();
        seen
    })
}
