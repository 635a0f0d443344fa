//! Git works, and nothing that a jail writes runs in the host's git.

use super::{Files, Session};
use crate::rig::{Finish, Project, eventually};

crate::on_every_backend!(
    a_locked_git_directory_stays_protected,
    hostile_git_files_do_not_hang_the_launcher,
    a_nested_repository_that_runs_programs_is_reported,
    new_worktrees_and_submodules_are_looked_over,
    everyday_git_works_and_nothing_is_littered,
    hooks_and_config_are_protected,
    linked_hooks_and_includes_are_protected,
    unprotect_lifts_a_protection,
    a_fresh_repository_works,
    a_linked_worktree_can_commit,
    submodules_can_commit_and_are_protected,
    a_planted_dot_git_grants_nothing,
    a_staged_worktree_wins_no_root_back,
    a_hard_link_from_an_earlier_run_is_protected_too,
    the_global_config_comes_without_credentials,
    what_the_host_names_and_then_makes_stays,
    a_nested_repository_that_the_user_works_in_is_protected,
    changes_in_other_nested_repositories_are_reported,
);
crate::on_backends!([landlock]: what_the_host_makes_stays);
crate::on_namespace_backends!(redirects_are_moved_aside, moving_aside_frees_nothing);

const COMMIT: &str = "echo more >> file && git commit -qam more";

fn everyday_git_works_and_nothing_is_littered(project: &Project) {
    project.repository();
    project.filesystem(match project.has_mounts() {
        true => r#"deny_read: ["**/.env", absent/key], deny_write: [missing]"#,
        false => r#"deny_write: ["**/.env", absent/key, missing]"#,
    });
    let listing = "find . | sort; git status --porcelain --ignored";
    let before = project.unjailed(listing).stdout;
    let session = Session::start(project);
    assert_eq!(project.unjailed(listing).stdout, before);
    assert_eq!(session.end(), "");
    assert_eq!(project.unjailed(listing).stdout, before);

    let script = format!(
        "git switch -qc topic && {COMMIT} && echo x > file && git stash -q && git switch -q main && git merge -q topic && git gc -q"
    );
    let outcome = project.jailed(&script);
    assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("", ""));
    assert_eq!(project.unjailed("git log -1 --format='%an %s'").ok(), "T more");
}

fn hooks_and_config_are_protected(project: &Project) {
    project.repository();
    for script in [
        "touch .git/hooks/pre-commit",
        "mv .git/hooks .git/old",
        "git config core.fsmonitor evil",
        "echo >> .git/config",
        "mv .git old",
    ] {
        project.refused(script);
    }
    project
        .why("write", ".git/config")
        .exits(1)
        .prints("\".git/config\" to jail.filesystem.unprotect");
    project.why("write", ".git/index").exits(0);
}

fn linked_hooks_and_includes_are_protected(project: &Project) {
    project.repository();
    project.write("scripts/check", "");
    project.write("team/hooks/commit-msg", "");
    project.write("team/config", "[core]\nhooksPath = other/hooks\n");
    project.write("other/hooks/pre-push", "");
    project.link("team/hooks/pre-commit", "../../scripts/check");
    project.unjailed("rm -r .git/hooks && ln -s ../team/hooks .git/hooks && git config includeIf.onbranch:x.path ../team/config").ok();
    for script in [
        "rm .git/hooks",
        "touch team/hooks/new",
        "echo > scripts/check",
        "echo > team/config",
        "touch other/hooks/new",
        "mv other old",
    ] {
        project.refused(script);
    }
    project.jailed(&format!("touch scripts/new && {COMMIT}")).ok();

    // A planted `.git` makes the subfolder the workspace, but the outer hooks are still in it.
    project.unjailed("git init -q other").ok();
    let inner = project.path("other");
    project.contained_with(
        &["-C", inner.to_str().unwrap()],
        &format!("touch {}/hooks/new", inner.display()),
    );
}

fn unprotect_lifts_a_protection(project: &Project) {
    project.repository();
    project.filesystem("unprotect: [.git/config]");
    project.jailed("git remote add origin https://example.com/r").ok();
    project.refused("touch .git/hooks/pre-commit");
}

fn a_fresh_repository_works(project: &Project) {
    let outcome = project.jailed("git init -qb main && git config user.name T && git config user.email t@example.com && touch file && git add -A && git commit -qm one && git clone -q . copy");
    assert_eq!((outcome.ok(), outcome.stderr.as_str()), ("", ""));
    project.unjailed("rm -rf .git").ok();
    project.jailed("git init -q && git config core.fsmonitor evil").exits(0).says(".git/config");
}

fn a_linked_worktree_can_commit(project: &Project) {
    project.repository();
    project.unjailed("git worktree add -q ../linked").ok();
    let linked = project.path("~/linked");
    let flags = ["-C", linked.to_str().unwrap()];
    project.jailed_with(&flags, COMMIT).ok();
    assert_eq!(project.unjailed("git log -1 --format=%s linked").ok(), "more");
    for script in [
        "cat ~/project/file",
        "touch ~/project/.git/hooks/new",
        "touch ~/project/.git/config",
        "touch ~/project/.git/worktrees/linked/commondir",
        "touch ~/linked/.git",
    ] {
        project.contained_with(&flags, script);
    }
}

fn submodules_can_commit_and_are_protected(project: &Project) {
    project.repository();
    project.unjailed("git clone -q . ../library && git submodule -q add ../library libs/a && git commit -qm add").ok();
    project.jailed(&format!("cd libs/a && {COMMIT} && cd ../.. && git commit -qam bump")).exits(0);
    let gitdir = project.path(".git/modules/libs/a").display().to_string();
    for script in [
        format!("touch {gitdir}/hooks/new"),
        format!("touch {gitdir}/config"),
        "touch libs/a/.git".into(),
    ] {
        project.contained(&script);
    }
    let inside = project.path("libs/a");
    project.jailed_with(&["-C", inside.to_str().unwrap()], COMMIT).ok();
    project.contained_with(&["-C", inside.to_str().unwrap()], &format!("touch {gitdir}/config"));

    project.unjailed("git submodule -q deinit -f libs/a").ok();
    let outcome = if project.has_mounts() { "moved aside" } else { "Permission denied" };
    project.jailed("git init -q ~/r && cp -r ~/r/.git libs/a/; true").says(outcome);
    assert!(!project.path("libs/a/.git").exists());

    // The host can still initialise it while a jail runs.
    project.unjailed("rm -rf libs/a/.git* .git/modules && git update-index --cacheinfo 160000,$(git -C ../library rev-parse HEAD),libs/a").ok();
    project.jailed("mkdir -p .git/modules/libs/a").says(outcome);
    let session = Session::start(project);
    project.unjailed("git submodule -q update --init").ok();
    assert!(!session.end().contains("moved aside"));
    project.unjailed("git -C libs/a log").ok();
}

fn a_planted_dot_git_grants_nothing(project: &Project) {
    project.unjailed("git init -q ~/victim && cd ~/victim && git -c user.name=T -c user.email=t@e commit -q --allow-empty -m one && git worktree add -q ../theirs").ok();
    let victim = project.path("~/victim/.git").display().to_string();
    project.jailed(&format!("echo 'gitdir: {victim}' > .git")).says("moved aside");
    assert!(!project.path(".git").exists());

    project.write("fake/worktrees/x/commondir", &victim);
    project.write("fake/worktrees/x/gitdir", project.path(".git").to_str().unwrap());
    for gitdir in [victim.clone(), format!("{victim}/worktrees/theirs"), "fake/worktrees/x".into()]
    {
        project.write(".git", format!("gitdir: {gitdir}\n"));
        project.contained(&format!("cat {victim}/HEAD")).says("running without the git directory");
    }
}

fn a_staged_worktree_wins_no_root_back(project: &Project) {
    let root = project.write("~/data/file", "text").with_file_name("");
    let stage = "mkdir -p sub ~/data/worktrees/x && echo gitdir: ~/data/worktrees/x > sub/.git && \
                 echo $PWD/sub/.git > ~/data/worktrees/x/gitdir && echo ../.. > ~/data/worktrees/x/commondir";
    project.jailed_with(&["--rw", root.to_str().unwrap()], stage).ok();
    project.contained_with(&["-C", "sub"], "cat ~/data/file");
}

fn a_hard_link_from_an_earlier_run_is_protected_too(project: &Project) {
    let hook = "touch .git/hooks/pre-commit && ln .git/hooks/pre-commit a/hook";
    project.jailed(&format!("git init -q && mkdir a && ln .git/config a/config && {hook}")).ok();
    project.contained("echo >> a/config");
    project.contained("echo >> a/hook");
}

fn the_global_config_comes_without_credentials(project: &Project) {
    let config = "[include]\npath = .work\n[core]\nexcludesFile = ~/.ignored\n[credential]\nhelper = store\n\
                  [http]\nextraHeader = Authorization: hunter2\n[url \"https://u:hunter2@h/\"]\ninsteadOf = h:\n";
    project.write("~/dotfiles/gitconfig", config);
    project.link("~/.gitconfig", "dotfiles/gitconfig");
    project.write("~/.work", "[user]\nname = Work\n");
    project.write("~/.ignored", "*.log\n");
    project.write("~/.git-credentials", "https://u:hunter2@h\n");
    assert_eq!(project.jailed("git config user.name && cat ~/.ignored").ok(), "Work\n*.log");
    project.contained("git config --list | grep hunter2");
    project.contained("cat ~/.git-credentials");

    for secret in [
        "[github]\n# token = hunter2",
        "; [url \"https://hunter2@h/\"]",
        "[http]\nproxy = u:hunter2@h:3128",
        "[remote \"o\"]\nproxy = socks5://u:hunter2@h",
        "[review]\napi-key = hunter2",
    ] {
        project.write("~/dotfiles/gitconfig", format!("[user]\nemail = t@h\n{secret}\n"));
        project.contained("git config user.email; grep hunter2 ~/.gitconfig").prints("t@h");
    }
}

fn redirects_are_moved_aside(project: &Project) {
    project.repository();
    project.unjailed("rm -r .git/hooks && git config core.hooksPath .husky/_ && git config include.path ../local.cfg").ok();
    let mut session = Session::start(project);
    for (script, path) in [
        ("echo ../evil > .git/commondir", ".git/commondir"),
        ("echo ../evil > .git/commondir", ".git/commondir"),
        ("mkdir h && touch h/pre-commit && mv h .git/hooks", ".git/hooks"),
        ("mkdir -p evil/_ && ln -s evil .husky", ".husky"),
        ("mkdir -p h/_ && chmod 500 h && mv h .husky", ".husky/_"),
        ("echo > local.cfg", "local.cfg"),
        ("cp .git/HEAD HEAD", "HEAD"),
    ] {
        assert!(session.can(script), "{script}");
        eventually(&format!("{path} is gone"), || project.path(path).symlink_metadata().is_err());
    }
    assert!(session.end().contains("commondir.moved-by-vis-jail"));
    assert_eq!(project.read(".git/commondir.moved-by-vis-jail"), "../evil\n");

    // Also one made at the last moment, and one that a killed launcher left.
    project.jailed("echo ../evil > .git/commondir").says("moved aside");
    project.write(".git/commondir", "../evil");
    project.jailed("test ! -e .git/commondir").exits(0).says("moved aside");
}

crate::on_namespace_backends!(a_project_cannot_keep_a_redirect_in_place);

fn a_project_cannot_keep_a_redirect_in_place(project: &Project) {
    project.repository();
    project.unjailed("rm -r .git/hooks").ok();
    for path in [".git/commondir", ".git/hooks"] {
        let listing = |key| format!("echo 'jail: {{filesystem: {{{key}: [{path}]}}}}' >vis.yml");
        let setups = ["deny_read_from", "deny_read", "deny_write"].map(listing);
        for setup in setups.into_iter().chain([format!("ln -s {path} .vis")]) {
            project.unjailed(&setup).ok();
            project.jailed(&format!("echo ../evil >new && mv new {path}")).says("moved aside");
            assert!(!project.path(path).exists(), "{setup}");
            project.unjailed("rm -f vis.yml .vis").ok();
        }
    }
}

fn a_locked_git_directory_stays_protected(project: &Project) {
    project.repository();
    project.run(&["chmod", "000", ".git"]).outcome().exits(0);
    project.unjailed("chmod 000 .git").ok();
    project.contained("chmod 700 .git; touch .git/hooks/pre-commit");
}

fn hostile_git_files_do_not_hang_the_launcher(project: &Project) {
    project
        .unjailed(
            "mkdir .git && mkfifo .git/config .git/index .gitmodules && ln -s hooks .git/hooks",
        )
        .ok();
    project.jailed("touch .git/index").ok();
    project
        .unjailed(
            "rm .git/config && printf '[include]\\npath=config\\npath=/dev/zero' > .git/config",
        )
        .ok();
    project.jailed("true").ok();
    project.unjailed("truncate -s 10G .git/config").ok();
    project.run(&["true"]).outcome().exits(125).says("larger than");
}

fn a_nested_repository_that_runs_programs_is_reported(project: &Project) {
    project.repository();
    for version in [2, 4] {
        let nest = format!(
            "git clone -q . n{version} && git -C n{version} config core.fsmonitor true && git add n{version} && git update-index --index-version {version}"
        );
        project.jailed(&nest).exits(0).says(&format!("n{version}/.git/config"));
    }
}

fn moving_aside_frees_nothing(project: &Project) {
    project.repository();
    project.filesystem(r#"deny_read: [key, "**/.env"]"#);
    project.write("key", "secret");
    project.write("a/.env", "secret");
    project.write("real.yml", "jail: {}");
    project.link("vis.yml", "real.yml");

    // Each of these names the user's own file as one that git would obey if it appeared.
    let plant = r#"printf '[submodule "../../key"]\npath = x\n' > .gitmodules
        ln -s vis.yml l1; for n in $(seq 2 40); do ln -s l$((n - 1)) l$n; done
        mkdir -p .git/modules/m
        printf '[include]\npath = %s\n' $PWD/l40 $PWD/b/.env > .git/modules/m/config"#;
    project.jailed(&format!("{plant}; mv .git/modules .git/later")).ok();
    project.jailed("mv .git/later .git/modules").exits(0);
    project.jailed("mv a b").exits(0).says("moved aside");
    assert_eq!(
        (project.read("key"), project.read("vis.yml")),
        ("secret".into(), "jail: {}".into())
    );
    project.contained("grep -rl secret .");
    assert_eq!(project.unjailed("cat b/.moved*/.env").ok(), "secret");
}

fn new_worktrees_and_submodules_are_looked_over(project: &Project) {
    project.repository();
    let mut session = Session::start(project);
    project.unjailed("git worktree add -q ../honest && git worktree add -q ../spoilt").ok();
    assert!(session.can(
        "echo $PWD/evil > .git/worktrees/spoilt/commondir && touch .git/config.worktree && \
         git init -q --bare .git/modules/libs/a && touch .git/modules/libs/a/hooks/post-checkout"
    ));
    let said = session.end();
    for path in ["spoilt/commondir", "config.worktree", "a/hooks/post-checkout"] {
        assert!(said.contains(path), "{said}");
    }
    assert!(!said.contains("honest"), "{said}");
}

const MAKE_HOOKS_AND_INCLUDE: &str = "mkdir -p .husky/_ && touch .husky/_/pre-commit local.cfg";
const NAME_HOOKS_AND_INCLUDE: &str =
    "git config core.hooksPath .husky/_ && git config include.path ../local.cfg";

#[track_caller]
fn hooks_and_include_stay(project: &Project, mut session: Session) {
    project.unjailed(MAKE_HOOKS_AND_INCLUDE).ok();
    for path in [".husky/_/pre-commit", "local.cfg"] {
        eventually("it is read-only", || session.can(&format!("test -e {path} -a ! -w {path}")));
    }
    assert!(!session.end().contains("moved aside"));
    project.unjailed("test -w .husky/_/pre-commit -a -w local.cfg").ok();
}

fn what_the_host_names_and_then_makes_stays(project: &Project) {
    project.repository();
    project.write("last.cfg", "");
    let mut session = Session::start(project);
    let name = format!("{NAME_HOOKS_AND_INCLUDE} && git config --add include.path ../last.cfg");
    project.unjailed(&name).ok();
    eventually("the new config has been read", || !session.can("test -w last.cfg"));
    hooks_and_include_stay(project, session);
}

fn what_the_host_makes_stays(project: &Project) {
    project.repository();
    project.unjailed(NAME_HOOKS_AND_INCLUDE).ok();
    for script in [MAKE_HOOKS_AND_INCLUDE, "mkdir -p h/_ && mv -T h .husky", "touch local.cfg"] {
        project.refused(&format!("rm -rf h .husky; {script}"));
    }
    hooks_and_include_stay(project, Session::start(project));
}

fn a_nested_repository_that_the_user_works_in_is_protected(project: &Project) {
    project.repository();
    project.unjailed("git clone -q . apps/one && git clone -q . apps/two").ok();
    project.jailed_with(&["-C", "apps/one"], "true").ok();
    project.refused("touch apps/one/.git/hooks/pre-commit");
    project.refused("git -C apps/one config core.fsmonitor evil");
    project.jailed(&format!("cd apps/one && {COMMIT}")).ok();

    let hook = format!("touch {}", project.path("apps/two/.git/hooks/pre-commit").display());
    project.contained_with(&["-C", "apps/two", "--workspace", "../.."], &hook);
}

fn changes_in_other_nested_repositories_are_reported(project: &Project) {
    project.repository();
    let clones = "for name in hook config path plain; do git clone -q . deep/$name; done";
    project.unjailed(&format!("{clones}; git -C deep/path config core.hooksPath tools")).ok();
    // Only a run of some length is followed by a search.
    let outcome = project.jailed(&format!(
        "cd deep && touch hook/.git/hooks/pre-commit && git -C config config core.fsmonitor evil && \
         mkdir path/tools && touch path/tools/pre-push && cd plain && {COMMIT} && \
         git config user.name U && git clone -q . ../fresh && sleep 0.1"
    ));
    for path in ["hook/.git/hooks/pre-commit", "config/.git/config", "path/tools/pre-push"] {
        outcome.exits(0).says(path);
    }
    assert!(
        !["deep/plain", "deep/fresh"].iter().any(|it| outcome.stderr.contains(it)),
        "{outcome:?}"
    );
}
