//! Everyday work in the jail, under the default policy or one profile.

mod git;
mod native;
mod registries;
mod runtimes;
mod services;
mod web;

use std::path::PathBuf;
use std::process::Command;

use crate::hosts;
use crate::rig::{self, Finish, Project};

const STRICT: [&str; 4] = ["bash", "-euo", "pipefail", "-c"];

/// One of the tools that `integration/run` installs.
fn installed(tool: &str) -> PathBuf {
    let path = rig::root().join("build/tools").join(tool);
    assert!(path.exists(), "{tool} is missing: run `integration/run --install`");
    path
}

/// A user who has Rust and uv on `PATH`, and whose company CA is the test hosts'.
fn as_developer(mut command: Command, script: &str) -> Command {
    let path = [rig::root().join("rust/bin"), installed("uv/bin"), "/usr/bin".into()];
    command.env("PATH", std::env::join_paths(path).unwrap());
    command.env("SSL_CERT_FILE", hosts::path("ca.pem")).arg(script);
    command
}

fn in_jail(project: &Project, flags: &[&str], script: &str) -> Command {
    as_developer(project.run(&[flags, &["--timeout", "3m", "--"], &STRICT].concat()), script)
}

/// Runs a script in the jail, and gives its output. vis-jail itself must have nothing to say.
#[track_caller]
fn work_with(project: &Project, flags: &[&str], script: &str) -> String {
    let outcome = in_jail(project, flags, script).outcome();
    assert!(!outcome.stderr.contains("vis-jail: "), "{outcome:#?}");
    outcome.ok().into()
}

#[track_caller]
fn work(project: &Project, script: &str) -> String {
    work_with(project, &[], script)
}

/// Runs a script with no jail, and gives its output.
#[track_caller]
fn on_host(project: &Project, script: &str) -> String {
    let mut shell = project.command(STRICT[0]);
    shell.args(&STRICT[1..]);
    as_developer(shell, script).outcome().ok().into()
}

/// A fresh folder on the test hosts' web server.
struct Site {
    folder: PathBuf,
    url: String,
}

impl Site {
    /// The script fills the folder `$site`, which is served at `$url`. It starts in an empty one.
    #[track_caller]
    fn publish(project: &Project, script: &str) -> Self {
        let name = format!("site{}", hosts::unique());
        let folder = hosts::path("www").join(&name);
        let url = format!("https://allowed.test/files/{name}");
        let start =
            format!("site={} url={url}; mkdir $site ~/{name}; cd ~/{name}", folder.display());
        on_host(project, &format!("{start}\n{script}"));
        Self { folder, url }
    }
}
