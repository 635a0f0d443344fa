//! Drafts: running on a private copy, reviewing it, and landing it.

mod applying;
mod guarding;
mod hostile;
mod property;
mod running;
mod sharing;
mod surviving;

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use crate::rig::{Finish, Outcome, Project};

const IN_DRAFT: &[&str] = &["--draft", "d"];
const COMMIT: &str = "git -c user.name=t -c user.email=t@example.com commit -q";

/// Runs a script on the draft `d`.
#[track_caller]
fn drafted(project: &Project, script: &str) -> Outcome {
    project.jailed_with(IN_DRAFT, script)
}

fn draft(project: &Project, arguments: &[&str]) -> Outcome {
    project.vis_jail(&["draft"]).args(arguments).outcome()
}

/// The summary of `d`, with single spaces.
#[track_caller]
fn summary(project: &Project) -> Vec<String> {
    let outcome = draft(project, &["diff", "d", "--summary"]);
    outcome.ok().lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn repository(project: &Project) {
    project.write("tracked", "one\n");
    project.unjailed(&format!("git init -q -b main && git add . && {COMMIT} -m first")).ok();
}

fn exists(project: &Project, path: &str) -> bool {
    project.path(path).symlink_metadata().is_ok()
}

/// Each path under a folder, with its type and mode, and its content or target.
fn snapshot(top: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let (mut all, mut waiting) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(folder) = waiting.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let status = path.symlink_metadata().unwrap();
            let content = if status.is_symlink() {
                path.read_link().unwrap().into_os_string().into_vec()
            } else if status.is_file() {
                fs::read(&path).unwrap()
            } else {
                waiting.extend(status.is_dir().then(|| path.clone()));
                Vec::new()
            };
            all.insert(path.strip_prefix(top).unwrap().to_owned(), (status.mode(), content));
        }
    }
    all
}

/// A shell on the draft `d`, which stays until it is ended.
struct Shell(Child);

impl Shell {
    fn start(project: &Project) -> Self {
        let mut command = project.run(IN_DRAFT);
        command.arg("sh").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut shell = Self(command.spawn().unwrap());
        assert_eq!(shell.ask("echo started"), "started");
        shell
    }

    /// Gives what a line of script prints, errors too.
    fn ask(&mut self, script: &str) -> String {
        writeln!(self.0.stdin.as_mut().unwrap(), "({script}) 2>&1; echo END").unwrap();
        let lines = BufReader::new(self.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        lines.take_while(|line| line != "END").collect::<Vec<_>>().join("\n")
    }

    /// Gives what vis-jail said.
    fn end(self) -> String {
        let output = self.0.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

/// Runs a script, with `$VIS` for the command, where a small file system is mounted on `folder`.
fn with_mount(project: &Project, folder: &str, size: &str, script: &str) -> Outcome {
    fs::create_dir_all(project.path(folder)).unwrap();
    let mount = format!("mount -t tmpfs -o size={size},mode=755 none {folder}");
    let as_user = "exec unshare --map-user 4242 --map-group 4242 sh -c \"$0\"";
    let mut command = project.command("unshare");
    command.args(["-Urm", "sh", "-c", &format!("{mount} && {as_user}"), script]);
    command.env("VIS", crate::rig::binary()).outcome()
}
