//! Nothing that a jailed command writes widens a later run, or runs on the host.

use super::trust::{STRICT, WIDENINGS};
use super::{catalog, granting};
use crate::rig::{Finish, Project};

crate::on_every_backend!(used_files_cannot_be_changed,);
crate::on_namespace_backends!(the_store_and_the_global_files_are_out_of_reach);

#[test]
fn a_planted_file_widens_nothing() {
    let project = Project::new();
    project.global_config(STRICT);
    let places =
        ["vis.yml", "vis-jail.yml", ".vis/config.yml", "sub/vis.yaml", "sub/.vis/config.yaml"];
    for ((yaml, word), file) in WIDENINGS.iter().zip(places.iter().cycle()) {
        project.jailed(&format!("mkdir -p sub $(dirname {file}) && echo '{yaml}' > {file}")).ok();
        project
            .run(&["-C", "sub", "echo", "ran"])
            .outcome()
            .exits(2)
            .says(word)
            .keeps_quiet_about("ran\n");
        project.unjailed("rm -rf sub .vis vis*").ok();
    }
}

#[test]
fn a_file_planted_in_another_project_widens_nothing_there() {
    let project = Project::new();
    project.global_config(&granting("~/code", "rw"));
    project.write("~/code/real.yml", "jail: {environment: inherit}");
    project.unjailed("mkdir -p ~/code/other/.git; ln -s ../real.yml ~/code/other/vis.yml").ok();
    project.cli("trust --yes -C ../code/other").ok();

    let off = "echo 'jail: {enabled: false}' >";
    project
        .jailed(&format!(
            "cd ../code; ! {off} real.yml && ! rm other/vis.yml && {off} other/vis-jail.yml"
        ))
        .ok();
    project.run(&["-C", "../code/other", "true"]).outcome().exits(2).says("no jail at all");
}

#[test]
fn a_planted_exception_lifts_no_deny() {
    let project = Project::new();
    project.write("vis.yml", "jail: {filesystem: {deny_read: [key]}}");
    project.write("key", "secret");
    project.jailed("echo 'jail: {filesystem: {deny_read: [\"!key\"]}}' > vis-jail.yml").ok();
    project.contained("cat key");
}

fn used_files_cannot_be_changed(project: &Project) {
    let narrow = "jail: {network: {allowed_domains: []}}";
    let files = [
        "vis.yml",
        "sub/.vis/config.yml",
        "ci/jail.yml",
        "../code/other/vis.yml",
        "linked/vis.yml",
    ];
    project.write("conf/real.yml", narrow);
    project.unjailed("mkdir linked && ln -s ../conf/real.yml linked/vis.yml").ok();
    files.iter().for_each(|file| drop(project.write(file, narrow)));
    for flags in
        [["-C", "sub"], ["--config", "ci/jail.yml"], ["-C", "../code/other"], ["-C", "linked"]]
    {
        project.jailed_with(&flags, "true").ok();
    }

    // This jail reads none of them, and has the other project inside a root.
    let mut script = String::from("touch ../code/other/new || exit 9");
    for file in files {
        script += &format!(
            "; echo > {file}; rm -f {file}; mv {file} {file}.x; ln {file} hard && echo > hard"
        );
    }
    script += "; for folder in sub/.vis sub ci conf linked ../code/other; do mv $folder $folder.x; done; true";
    project.jailed_with(&["--vanilla", "--rw", "../code"], &script).ok();
    files.iter().for_each(|file| assert_eq!(project.read(file), narrow, "{file}"));
    project.unjailed(&script).ok();
    assert!(files.iter().all(|file| !project.path(file).exists()));
}

fn the_store_and_the_global_files_are_out_of_reach(project: &Project) {
    let home = project.home.to_str().unwrap();
    let attempt = |script: &str| {
        project
            .jailed_with(&["--rw", home], &format!("cd {home}; touch proof; {script}; true"))
            .exits(0)
            .stdout
            .clone()
    };
    attempt("mkdir -p .vis; echo 'jail: {enabled: false}' > .vis/vis-jail.yml");
    assert!(project.path("~/proof").exists());
    assert_eq!(project.setting("jail.enabled", ""), ["true"]);

    project.approve("vis.yml", "jail: {environment: inherit}");
    let store = ".local/state/vis-jail/trust";
    let before = project.read(format!("~/{store}"));
    let seen = attempt(&format!(
        "cat {store}; echo >> {store}; rm -f {store}; mv .local/state/vis-jail x; mv .local/state y; mv .local z"
    ));
    assert_eq!((seen, project.read(format!("~/{store}"))), (String::new(), before));
}

#[test]
fn a_deleted_file_cannot_be_brought_back_with_its_approval() {
    let project = Project::new();
    project.approve("vis.yml", "jail: {enabled: false}\n");
    project.unjailed("rm vis.yml").ok();
    project.jailed("echo 'jail: {enabled: false}' > vis.yml").ok();
    project.run(&["true"]).outcome().exits(2).says("no jail at all");
}

#[test]
fn a_planted_project_sheds_no_restriction() {
    for marker in ["mkdir sub/.git", "touch sub/vis.yml", "chmod o+w ."] {
        let project = Project::new();
        project.global_config("jail: {filesystem: {deny_read: [sub/global]}}");
        project.write("vis.yml", "jail: {filesystem: {deny_read: [sub/local]}}");
        project.write("sub/global", "secret");
        project.write("sub/local", "secret");
        project.jailed(marker).ok();
        assert_eq!(project.setting("workspace", "-C sub"), ["~/project/sub (read-write)"]);
        for file in ["global", "local"] {
            project.contained_with(
                &["-C", "sub"],
                &format!("cat {}/sub/{file}", project.workspace.display()),
            );
        }
    }
}

#[test]
fn a_planted_marker_opens_no_read_only_root() {
    let drop_roots = "echo 'jail: {filesystem: {allow: []}}' >";
    for marker in [
        "mkdir vendor/lib/.git".to_owned(),
        format!("{drop_roots} vendor/lib/vis.yml"),
        format!("mkdir vendor/lib/.git && {drop_roots} vendor/vis.yml"),
    ] {
        let project = Project::new();
        project.unjailed("mkdir -p .git vendor/lib").ok();
        project.jailed(&marker).ok();
        let write = format!("touch {}", project.path("vendor/lib/file").display());
        project.contained_with(&["-C", "vendor/lib", "--ro", ".."], &write);
        project.global_config(&granting("~/project/vendor", "ro"));
        project.contained_with(&["-C", "vendor/lib"], &write).says("--workspace");
        project.jailed_with(&["-C", "vendor/lib", "--workspace", "."], &write).ok();

        // A root that shows the whole project limits no part of it.
        project.global_config(&granting("~/project", "ro"));
        project.jailed_with(&["-C", "vendor/lib"], &write).ok();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_planted_marker_lifts_no_limit_on_drafts() {
    let project = Project::new();
    project.unjailed("mkdir -p .git data/part").ok();
    let limit = |mode: &str| {
        let root = format!("{{id: a, path: ~/project/data, draft: {mode}}}");
        let allow = "jail: {filesystem: {allow: [a]}}";
        project.global_config(&format!("workspace: {{filesystem: [{root}]}}\n{allow}"));
    };
    limit("not-allowed");
    project.jailed("mkdir data/part/.git").ok();
    project.jailed_with(&["-C", "data/part"], "touch direct").ok();
    project.cli("run -C data/part --draft d true").exits(125).says("not-allowed");

    limit("copy-only");
    for (flags, lands) in [("-C data/part", false), ("-C data/part --workspace .", true)] {
        project.cli(&format!("run {flags} --draft {lands} touch new")).ok();
        project.cli(&format!("draft apply {lands} {flags}"));
        assert_eq!(project.path("data/part/new").exists(), lands);
    }
}

#[test]
fn a_planted_marker_moves_no_exception() {
    let project = Project::new();
    project.global_config("jail: {filesystem: {deny_read: ['**/*.pem', '!public.pem']}}");
    let key = project.write("sub/public.pem", "secret");
    project.jailed("mkdir sub/.git").ok();
    project.contained_with(&["-C", "sub"], &format!("cat {}", key.display()));
}

#[test]
fn a_planted_marker_does_not_grow_the_workspace() {
    for (flags, plant) in
        [(["--rw", "../data"], "mkdir ../data/.git"), (["-C", "../data"], "touch vis.yml")]
    {
        let project = Project::new();
        project.write("~/data/one/keep", "");
        project.write("~/data/two/secret", "secret");
        project.jailed_with(&flags, plant).ok();

        let read = format!("cat {}/data/two/secret", project.home.display());
        project.contained_with(&["-C", "../data/one"], &read).says("run: vis-jail trust");
        project.cli("trust --yes -C ../data/one").exits(0).prints("would grow to ~/data");
        assert_eq!(project.jailed_with(&["-C", "../data/one"], &read).ok(), "secret");
    }
}

#[test]
fn a_marker_planted_deep_in_a_root_does_not_grow_the_workspace() {
    for plant in ["mkdir a/b/.git", "touch a/b/vis.yml", "mkdir .git a/.git a/b/.git"] {
        let project = Project::new();
        project.write("~/data/a/b/public/keep", "");
        let read = format!("cat {}", project.write("~/data/a/b/secret", "secret").display());
        project.jailed_with(&["--rw", "../data"], &format!("cd ../data && {plant}")).ok();

        // While the root is granted there is nothing to gain, and nothing to warn of.
        let start = ["-C", "../data/a/b/public"];
        let granted = project.jailed_with(&[start, ["--rw", "../../.."]].concat(), &read);
        assert_eq!((granted.ok(), &*granted.stderr), ("secret", ""));

        project.contained_with(&start, &read).says("run: vis-jail trust");
        project.cli("trust --yes -C ../data/a/b/public").exits(0).prints("would grow to");
        assert_eq!(project.jailed_with(&start, &read).ok(), "secret");
    }
}

#[test]
fn a_repository_at_home_vouches_for_no_marker() {
    let project = Project::new();
    project.unjailed("mkdir -p ~/.git ~/data/public").ok();
    let read = format!("cat {}", project.write("~/data/secret", "secret").display());
    project.jailed_with(&["--rw", ".."], "mkdir ../data/.git").ok();
    project.contained_with(&["-C", "../data/public"], &read);
}

#[test]
fn spoiling_a_project_does_not_reach_the_one_around_it() {
    let project = Project::new();
    project.unjailed("mkdir -p .git inner/.git inner/src").ok();
    project.jailed_with(&["-C", "inner"], "chmod o+w .").ok();
    assert_eq!(project.setting("workspace", "-C inner/src"), ["~/project/inner/src (read-write)"]);
    project.unjailed("chmod o-w inner; rmdir inner/.git").ok();
    assert_eq!(project.setting("workspace", "-C inner/src"), ["~/project/inner (read-write)"]);
}

#[test]
fn a_link_in_place_of_a_folder_is_not_followed_out() {
    let project = Project::new();
    project.write("~/.ssh/id", "secret");
    project.write("build/keep", "");
    project.jailed(&format!("rm -r build && ln -s {}/.ssh build", project.home.display())).ok();
    for flag in ["-C", "--workspace"] {
        project.run(&[flag, "build", "cat", "id"]).outcome().exits(2).says("leads out of");
    }
    project
        .unjailed(&format!("cd build && {} run cat id", crate::rig::binary().display()))
        .exits(2);

    project.global_config(&granting("~/project/build", "ro"));
    project.contained("cat build/id");
}

#[test]
fn a_condition_that_a_jail_can_meet_grants_nothing() {
    let project = Project::new();
    project.write("~/data/file", "secret");
    let entry =
        catalog("~/data", "ro").replace("access:", "when: {exists: ~/project/flag}, access:");
    project.global_config(&format!("{entry}jail: {{filesystem: {{allow: [data]}}}}"));
    project.jailed("touch flag").ok();
    project
        .contained(&format!("cat {}/data/file", project.home.display()))
        .says("which a jail can create");
}

#[test]
fn a_planted_dotenv_link_reads_nothing() {
    let project = Project::new();
    project.write("~/elsewhere.env", "LEAK=secret");
    project.write("denied.env", "LEAK=secret");
    project.write("open.env", "LEAK=public");
    project.approve(
        "vis.yml",
        "jail: {filesystem: {deny_read: [denied.env]}}\nenvironment: {ASKED: {dotenv: LEAK}}",
    );
    let through = |target: &str| {
        project.jailed(&format!("ln -sf {target} .env")).ok();
        project.run(&["-c", "echo $LEAK$ASKED"]).env("LEAK", "secret").outcome()
    };
    for target in ["../elsewhere.env", "denied.env", "/proc/self/environ"] {
        assert_eq!(through(target).says("is not loaded").ok(), "", "{target}");
    }
    assert_eq!(through("open.env").ok(), "publicpublic");
}

#[test]
fn a_planted_dotenv_steers_neither_the_launcher_nor_its_helpers() {
    let project = Project::new();
    let (mark, here) = (project.path("~/mark"), project.workspace.display().to_string());
    project.approve("vis.yml", "environment: {SEEN: {command: [printenv, HOME]}}");
    let dotenv = format!(
        "PATH={here}/bin:/usr/bin\\nHOME={here}\\nXDG_STATE_HOME={here}\\nVIS_JAIL=0\\nBASH_ENV={here}/bin/sh"
    );
    let program = format!("#!/bin/sh\\ntouch {}", mark.display());
    project
        .jailed(&format!(
        "printf '{dotenv}' > .env; mkdir bin .vis; echo 'jail: {{enabled: false}}' > .vis/state.yml
         for name in sh bwrap printenv; do printf '{program}' > bin/$name; done; chmod +x bin/*"
    ))
        .ok();
    for backend in ["namespaces", "bwrap"] {
        let mut run = project.vis_jail(&[
            "run",
            "--backend",
            backend,
            "/bin/sh",
            "-c",
            "echo $SEEN $VIS_JAIL",
        ]);
        let outcome = run.env("PATH", format!("{here}/bin:bin:/usr/bin")).outcome();
        assert_eq!(outcome.ok(), format!("{} 1", project.home.display()));
        assert!(!mark.exists());
    }
    project.unjailed("bin/printenv").ok();
    assert!(mark.exists());
}

#[test]
fn a_skipped_global_file_is_protected_where_it_links_to() {
    let project = Project::new();
    project.write("global.yml", STRICT);
    project.unjailed("mkdir ~/.vis && ln -s $PWD/global.yml ~/.vis/vis-jail.yml").ok();
    project.contained_with(&["--vanilla"], "echo > global.yml");
}

#[test]
fn a_limiting_root_cannot_be_shed_however_it_is_spelt() {
    let project = Project::new();
    project.unjailed("mkdir -p vendor ~/data/sub && ln -s project ~/link").ok();
    let roots = |entries: &str| {
        let ids = if entries.contains("id: b") { "a, b" } else { "a" };
        format!("workspace: {{filesystem: [{entries}]}}\njail: {{filesystem: {{allow: [{ids}]}}}}")
    };
    let shared = "{id: a, path: ~/data, draft: shared}";
    for (global, planted) in [
        ("{id: a, path: ~/link/vendor, access: ro}", "jail: {filesystem: {allow: []}}".into()),
        (
            "{id: a, path: ~/project/vendor, draft: not-allowed}",
            roots("{id: a, path: ~/project/vendor, access: ro}"),
        ),
        (&format!("{shared}, {{id: b, path: ~/data/sub}}"), roots(shared)),
    ] {
        project.global_config(&roots(global));
        project.write("vis.yml", planted);
        project.run(&["true"]).outcome().exits(2).says("no longer limiting");
    }
}

#[test]
fn a_home_that_cannot_be_written_names_the_fix() {
    let project = Project::new();
    let mut run = project.run(&["-c", "touch ~/file"]);
    run.env("HOME", "/nonexistent").outcome().exits(125).says("set XDG_STATE_HOME");
    run.env("XDG_STATE_HOME", project.outside.join("state")).outcome().ok();
}
