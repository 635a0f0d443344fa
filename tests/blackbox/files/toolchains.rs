//! Toolchains in the user's home work with no config, and their credentials stay outside.

use super::Files;
use crate::rig::{Finish, Outcome, Project};

crate::on_every_backend!(
    toolchains_work_and_cannot_be_changed,
    a_virtual_environment_in_the_home_works,
    path_never_exposes_a_broad_folder,
    links_on_path_are_followed,
    path_inside_hostile_ground_grants_nothing,
    registries_carry_over_without_credentials,
    a_program_that_is_not_granted_is_explained,
    a_user_can_write_a_profile,
    the_ssh_profile_gives_the_agent_and_no_key,
    ssh_accepts_config_that_root_owns,
    npm_test_runs_with_no_config,
    a_relative_path_entry_grants_nothing,
    an_installation_keeps_its_credentials,
    settings_come_from_no_denied_or_planted_file,
);

/// Runs a script with these folders first on `PATH`.
#[track_caller]
fn with_path(project: &Project, folders: &[&str], script: &str) -> Outcome {
    let folders = folders
        .iter()
        .map(|it| project.path(it))
        .chain(["/usr/local/bin".into(), "/usr/bin".into()]);
    let mut jail = project.run(&["-c", &format!("echo started; {script}")]);
    let outcome = jail.env("PATH", std::env::join_paths(folders).unwrap()).outcome();
    outcome.prints("started\n");
    outcome
}

#[track_caller]
fn stays_out(project: &Project, folders: &[&str], script: &str) {
    assert!(!with_path(project, folders, script).status.success(), "`{script}` succeeded");
    project.unjailed(script).ok();
}

fn toolchains_work_and_cannot_be_changed(project: &Project) {
    let layouts = [
        ("~/.cargo/bin", "cargo", "~/.rustup/toolchains/stable/lib"),
        ("~/.nvm/versions/node/v22/bin", "node", "~/.nvm/versions/node/v22/lib/npm"),
        ("~/.pyenv/shims", "python3", "~/.pyenv/versions/3/lib"),
        (
            "~/.sdkman/candidates/maven/current/bin",
            "mvn",
            "~/.sdkman/candidates/maven/current/conf",
        ),
        ("~/sdk/go/bin", "go", "~/sdk/go/pkg/tool/compile"),
        ("~/unheard-of/bin", "zig", "~/unheard-of/lib/std"),
    ];
    let folders = layouts.map(|(folder, ..)| folder);
    for (folder, program, needs) in layouts {
        let needs = project.write(needs, "works");
        project.write_program(
            format!("{folder}/{program}"),
            &format!("#!/bin/sh\ncat {}", needs.display()),
        );
    }
    for (folder, program, needs) in layouts {
        with_path(project, &folders, program).exits(0).prints("works");
        for path in [project.path(needs), project.path(folder).join("new")] {
            stays_out(project, &folders, &format!("touch {}", path.display()));
        }
    }
    for secret in [
        "~/.cargo/credentials.toml",
        "~/.npmrc",
        "~/.pypirc",
        "~/.m2/settings.xml",
        "~/unheard-of/etc/key",
    ] {
        stays_out(
            project,
            &folders,
            &format!("cat {}", project.write(secret, "token = secret").display()),
        );
    }
    with_path(
        project,
        &folders,
        "mkdir -p ~/.cargo/registry ~/.npm ~/.cache/uv ~/go/pkg ~/.m2/repository",
    )
    .ok();
}

fn a_virtual_environment_in_the_home_works(project: &Project) {
    let module = "echo 'print(\"works\")' > $(echo ~/env/lib/python*/site-packages)/mine.py";
    project.unjailed(&format!("python3 -m venv --without-pip ~/env && {module}")).ok();
    with_path(project, &["~/env/bin"], "python -m mine").exits(0).prints("works");
}

fn path_never_exposes_a_broad_folder(project: &Project) {
    let folders = [
        "~",
        "~/..",
        "/",
        "~/bin",
        "~/.local/bin",
        "~/.config",
        "~/.ssh",
        "~/app/bin",
        "~/scripts",
    ];
    for folder in ["~/bin", "~/.local/bin", "~/app/bin", "~/scripts"] {
        project.write_program(format!("{folder}/tool"), "#!/bin/sh\n");
    }
    project.link("~/bin/home", "..");
    project.link("~/bin/key", "../.ssh/id");
    for secret in [
        "~/notes",
        "~/lib/notes",
        "~/.local/share/keyrings/login",
        "~/.config/gh/hosts.yml",
        "~/.ssh/id",
        "~/app/.env",
        "~/scripts/.env",
    ] {
        stays_out(project, &folders, &format!("cat {}", project.write(secret, "secret").display()));
    }
    with_path(
        project,
        &folders,
        &format!(
            "cd {} && bin/tool && .local/bin/tool && app/bin/tool && scripts/tool",
            project.home.display()
        ),
    )
    .ok();
}

fn links_on_path_are_followed(project: &Project) {
    let data = project.write("~/store/abc-tool/share/data", "works");
    project
        .write_program("~/store/abc-tool/bin/tool", &format!("#!/bin/sh\ncat {}", data.display()));
    project.link("~/store/generation-3/bin/tool", "../../abc-tool/bin/tool");
    project.link("~/.profile-link", "store/generation-3");
    with_path(project, &["~/.profile-link/bin"], "tool").exits(0).prints("works");
}

fn path_inside_hostile_ground_grants_nothing(project: &Project) {
    let secret = project.write_program("~/private/bin/script", "secret");
    let rustup = project.write("~/.rustup/settings.toml", "");
    let folder = secret.parent().unwrap().display();
    project
        .jailed(&format!("ln -s {folder} linked && mkdir bin && ln -s {folder}/script bin/cargo"))
        .ok();
    for path in [&secret, &rustup] {
        stays_out(project, &["linked", "bin"], &format!("cat {}", path.display()));
    }
    project.write("~/other/file", "");
    let path = format!("{0}/linked:{0}/bin:/usr/bin", project.workspace.display());
    let mut elsewhere = project.run(&["-C", "../other", "cat"]);
    elsewhere.arg(&secret).env("PATH", path).outcome().exits(1).says("cat:");
}

fn registries_carry_over_without_credentials(project: &Project) {
    project.write(
        "~/.npmrc",
        "@corp:registry=https://npm.corp.test/\n//npm.corp.test/:_authToken=hunter2\n",
    );
    project.write(
        "~/.config/pip/pip.conf",
        "[global]\nindex-url = https://me:hunter2@pypi.corp.test/simple\n",
    );
    project.write("~/.cargo/config.toml", "include = ['corp.toml']");
    project.write(
        "~/.cargo/corp.toml",
        "[registries.corp]\nindex = \"sparse+https://crates.corp.test/\"\ntoken = \"hunter2\"\n",
    );
    project.write_program("~/.cargo/bin/cargo", "");
    let script = "npm config get @corp:registry; python3 -m pip config list; cat ~/.cargo/config.toml; env; grep -rs hunter2 ~/ /run";
    let outcome = with_path(project, &["~/.cargo/bin"], script);
    outcome
        .prints("https://npm.corp.test/")
        .prints("https://pypi.corp.test/simple")
        .prints("crates.corp.test");
    assert!(!outcome.stdout.contains("hunter2"), "{outcome:?}");

    let why = |host| project.vis_jail(&["why", "net", "--profile", "node", host]).outcome();
    why("npm.corp.test:443").exits(0);
    why("registry.npmjs.org:443").exits(0);
    why("pypi.corp.test:443").exits(1);
}

#[test]
fn settings_in_the_workspace_allow_no_host() {
    let project = Project::new();
    for (folder, status) in [("cargo", 1), ("~/cargo", 0)] {
        project.write(
            format!("{folder}/config.toml"),
            "registries.a.index = 'https://crates.corp.test/'",
        );
        let mut why =
            project.vis_jail(&["why", "net", "--profile", "rust", "crates.corp.test:443"]);
        why.env("CARGO_HOME", project.path(folder)).outcome().exits(status);
    }
}

#[test]
fn npm_keeps_the_registry_of_its_install_and_the_users_limits() {
    let project = Project::new();
    let bin = "~/.nvm/versions/node/v26/bin";
    project.write_program(
        format!("{bin}/node"),
        "#!/bin/sh\nPATH=/usr/local/bin:/usr/bin exec node \"$@\"\n",
    );
    let registry = "registry=https://npm.corp.test/\n";
    let get = "npm config get registry min-release-age";
    project
        .write(format!("{bin}/../etc/npmrc"), format!("{registry}//npm.corp.test/:_authToken=a"));
    with_path(&project, &[bin], get).prints(registry);
    project.write(format!("{bin}/../etc/npmrc"), registry);
    project.write("~/.npmrc", "min-release-age=7\n");
    with_path(&project, &[bin], get).prints(registry).prints("min-release-age=7");
}

fn a_program_that_is_not_granted_is_explained(project: &Project) {
    let program = project.write_program("~/Downloads/tool", "#!/bin/sh\n");
    // With no mounts, its name shows.
    let code = if project.has_mounts() { 127 } else { 126 };
    project.run(&[]).arg(&program).outcome().exits(code).says("not granted").says("--ro");
    project.run(&["--ro"]).args([&program, &program]).outcome().ok();
}

fn a_user_can_write_a_profile(project: &Project) {
    project.write("~/.vis/profiles/acme.yml", "read: [~/.acme/sdk]\npass: [ACME_MODE]\n");
    let read = format!("cat {}", project.write("~/.acme/sdk/file", "works").display());
    project.contained(&read);
    let mut named = project.run(&["--profile", "acme", "-c", &format!("{read}; echo $ACME_MODE")]);
    assert_eq!(named.env("ACME_MODE", "!").outcome().ok(), "works!");
    project.write("vis-jail.yml", "jail: {profiles: [acme]}");
    project.run(&["true"]).outcome().exits(2).says("~/.acme/sdk");
}

fn the_ssh_profile_gives_the_agent_and_no_key(project: &Project) {
    project.write("~/.ssh/config", "Host short\n  HostName long.test\n");
    project
        .unjailed("ssh-keygen -qN '' -t ed25519 -f ~/.ssh/id && cp ~/.ssh/id ~/.ssh/misnamed.pub")
        .ok();
    let run = |flags: &str, script: &str| {
        let jail =
            format!("{} run --backend {} {flags}", crate::rig::binary().display(), project.backend);
        let script = format!("ssh-add -q ~/.ssh/id && {jail} -c 'echo started; {script}'");
        let agent = project.outside.join("agent");
        drop(std::fs::remove_file(&agent));
        project.command("ssh-agent").arg("-a").arg(agent).args(["sh", "-c", &script]).outcome()
    };
    run("--profile ssh", "ssh-add -l && cat ~/.ssh/id.pub && ssh -F ~/.ssh/config -G short")
        .exits(0)
        .prints("hostname long.test");
    run("--profile ssh", "cat ~/.ssh/id || cat ~/.ssh/misnamed.pub").exits(1).prints("started");
    run("", "ssh-add -l").exits(2).prints("started");
}

fn ssh_accepts_config_that_root_owns(project: &Project) {
    project.link("~/.ssh/config", "/etc/ssh/ssh_config");
    project.write("including", "Include ~/.ssh/config\n");
    project
        .jailed_with(&["--profile", "ssh"], "ssh -F including -G host")
        .exits(0)
        .prints("sendenv LANG");
}

fn npm_test_runs_with_no_config(project: &Project) {
    project.write("package.json", r#"{"scripts": {"test": "node -p 6*7"}}"#);
    project.jailed_with(&["--no-network"], "npm test").exits(0).prints("42");
}

fn a_relative_path_entry_grants_nothing(project: &Project) {
    let notes = project.write("notes", "secret");
    for path in ["/usr/bin:", ".:/usr/bin"] {
        let mut run = project.run(&["--workspace", "none", "cat"]);
        run.arg(&notes).env("PATH", path).outcome().exits(1).says("cat:");
    }
}

fn an_installation_keeps_its_credentials(project: &Project) {
    let bin = "~/.nvm/versions/node/v22/bin";
    project.write_program(format!("{bin}/node"), "");
    let npmrc = project.write(format!("{bin}/../etc/npmrc"), "registry=https://npm.corp.test/");
    let read = format!("cat {}", npmrc.display());
    with_path(project, &[bin], &read).exits(0).prints("npm.corp.test");
    project.write(npmrc, "//npm.corp.test/:_authToken=hunter2");
    stays_out(project, &[bin], &read);
}

fn settings_come_from_no_denied_or_planted_file(project: &Project) {
    project.write("~/.npmrc", "registry=https://h/hunter2/");
    project.link(project.outside.join("link").to_str().unwrap(), "home");
    let leaks = |name: &str, value: std::path::PathBuf| {
        let mut run = project.run(&["-c", "echo started; cat $NPM_CONFIG_GLOBALCONFIG"]);
        run.env(name, value).outcome().prints("started").stdout.contains("hunter2")
    };
    assert!(leaks("HOME", project.outside.join("link")));

    project.jailed(&format!("ln -s {}/.npmrc planted", project.home.display())).ok();
    assert!(!leaks("NPM_CONFIG_USERCONFIG", project.path("planted")));

    project.filesystem("deny_read: [~/.npmrc]");
    assert!(!leaks("HOME", project.outside.join("link")));
}
