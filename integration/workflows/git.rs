//! Git, in a repository that was there before the jail, and so has its hooks and config protected.

use std::process::Stdio;

use super::{Site, in_jail, on_host, work, work_with};
use crate::hosts::Server;
use crate::rig::{Background, Finish, Project, eventually};

crate::on_every_backend!(
    a_branch_is_committed_rebased_and_bisected,
    the_repositorys_own_hook_runs,
    a_worktree_is_added_and_then_worked_in,
    submodules_are_cloned_and_committed_in,
    a_push_over_ssh_uses_the_agent,
    a_commit_is_signed_with_gpg,
    the_status_is_the_same_before_during_and_after,
    a_protected_config_explains_itself,
);

fn repository(project: &Project) {
    let config = "[user]\nname = Ada\nemail = ada@allowed.test\n[init]\ndefaultBranch = main\n";
    project.write("~/.gitconfig", config);
    on_host(project, "git init -q; echo 0 >count; git add .; git commit -qm first");
}

fn a_branch_is_committed_rebased_and_bisected(project: &Project) {
    repository(project);
    let culprit = work(
        project,
        "git switch -qc topic; for n in 1 2 3 4; do echo $n >count; git commit -qam \"step $n\"; done
        git switch -q main; touch other; git add other; git stash -q; git stash pop -q; git commit -qm other
        git rebase -q main topic; git switch -q main; git merge -q topic; git branch -qd topic; git tag -am v1 v1; git gc -q
        git bisect start main main~4 >&2; git bisect run sh -c 'test $(cat count) -lt 3' >&2
        git log -1 --format=%s refs/bisect/bad; git bisect reset >&2",
    );
    assert_eq!(culprit, "step 3");
    assert_eq!(
        on_host(project, "git fsck --no-dangling; git log -1 --format='%an: %s' v1"),
        "Ada: step 4"
    );
}

fn the_repositorys_own_hook_runs(project: &Project) {
    repository(project);
    project.write_program(".git/hooks/commit-msg", "#!/bin/sh\necho 'Checked: yes' >>\"$1\"\n");
    work(project, "git commit -q --allow-empty -m second");
    assert_eq!(on_host(project, "git log -1 --format=%B"), "second\nChecked: yes");
}

fn a_worktree_is_added_and_then_worked_in(project: &Project) {
    repository(project);
    work(project, "git worktree add -q inner; cd inner; git commit -q --allow-empty -m inside");
    on_host(project, "git worktree add -q ../beside");
    work_with(
        project,
        &["-C", "../beside"],
        "git merge -q inner; echo 1 >count; git commit -qam beside",
    );
    assert_eq!(on_host(project, "git log --format=%s beside"), "beside\ninside\nfirst");
}

fn submodules_are_cloned_and_committed_in(project: &Project) {
    repository(project);
    let Site { url, .. } = Site::publish(
        project,
        "serve() { git clone -q --bare . $site/$1; git -C $site/$1 update-server-info; }
        cd ~/project; serve library.git; git submodule -q add $url/library.git; git commit -qm library; serve app.git",
    );
    let cloned = format!(
        "git clone -q --recurse-submodules {url}/app.git $(mktemp -d); cat $_/library/count"
    );
    assert_eq!(work(project, &cloned), "0");
    work(
        project,
        "git submodule update -q --remote; cd library; echo 1 >count; git commit -qam inner
        cd ..; git commit -qam outer",
    );
    project.contained("git -C library config core.fsmonitor false");
    project
        .vis_jail(&["why", "write", ".git/modules/library/config"])
        .outcome()
        .prints("unprotect");
    assert_eq!(
        on_host(project, "git -C library log -1 --format=%s $(git rev-parse @:library)"),
        "inner"
    );
}

fn a_push_over_ssh_uses_the_agent(project: &Project) {
    repository(project);
    let remote = Site::publish(
        project,
        "git init -q --bare $site; mkdir ~/.ssh; ssh-keygen -qN '' -t ed25519 -f ~/.ssh/id",
    )
    .folder;
    let server = Server::sshd(&project.path("~/.ssh/id.pub"));
    let host = format!("Host forge\nHostName allowed.test\nPort {}\nUser tester\n", server.port);
    project.write("~/.ssh/config", host);
    on_host(
        project,
        &format!(
            "git remote add origin forge:{}; ssh-keyscan -p {} allowed.test >~/.ssh/known_hosts",
            remote.display(),
            server.port
        ),
    );
    let socket = project.outside.join("agent");
    let _agent = Background::start(
        project.command("ssh-agent").arg("-Da").arg(&socket).stdout(Stdio::null()),
    );
    eventually("the agent has the key", || {
        let add =
            project.command("ssh-add").arg("../.ssh/id").env("SSH_AUTH_SOCK", &socket).outcome();
        add.status.success()
    });
    let mut push = in_jail(project, &["--profile", "ssh"], "git push -q origin main; git fetch -q");
    push.env("SSH_AUTH_SOCK", &socket).outcome().ok();
    assert_eq!(on_host(project, &format!("git -C {} log --format=%s", remote.display())), "first");
}

fn a_commit_is_signed_with_gpg(project: &Project) {
    repository(project);
    work(
        project,
        "gpg -q --batch --passphrase '' --quick-generate-key 'Ada <ada@allowed.test>' future-default",
    );
    let signed = "git commit -qS --allow-empty -m signed; git log -1 --format='%G? %GS'
        echo secret | gpg -qer ada@allowed.test | gpg -qd";
    assert_eq!(work(project, signed), "G Ada <ada@allowed.test>\nsecret");
    assert!(!project.path("~/.gnupg").exists());
}

fn the_status_is_the_same_before_during_and_after(project: &Project) {
    repository(project);
    let look = "git status --short --ignored; find . | sort";
    let before = on_host(project, look);
    let mut jail = in_jail(project, &[], &format!("echo \"$({look})\"; cat"));
    let seen = std::fs::File::create(project.path("~/seen")).unwrap();
    let running = Background::start(jail.stdout(seen));
    eventually("the jail sees the same", || project.read("~/seen").trim() == before);
    assert_eq!(on_host(project, look), before);
    drop(running);
    assert_eq!(on_host(project, look), before);
}

fn a_protected_config_explains_itself(project: &Project) {
    repository(project);
    let add = "git remote add origin https://allowed.test/app.git";
    let refused = in_jail(project, &["--trace"], add).outcome();
    refused.exits(128).says("unprotect").says(".git/config");
    project.vis_jail(&["why", "write", ".git/config"]).outcome().exits(1).prints("unprotect");
    project.global_config("jail: {filesystem: {unprotect: [.git/config]}}");
    work(project, add);
    assert_eq!(on_host(project, "git remote"), "origin");
}
