//! Files: denies, protections, git, the private folders and toolchains.

mod agreement;
mod denies;
mod displacing;
mod git;
mod grants;
mod lasting;
mod toolchains;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::rig::{Finish, Outcome, Project};

/// What only these tests ask of a project.
trait Files {
    /// Sets the body of `jail.filesystem`, as one line of YAML.
    fn filesystem(&self, keys: &str);
    fn link(&self, path: &str, points_to: impl AsRef<Path>);
    fn why(&self, action: &str, path: &str) -> Outcome;
    /// Makes the workspace a repository with one commit.
    fn repository(&self);
    /// Shows that the script starts and fails in the jail, and leaves the host as it was.
    fn refused(&self, script: &str) -> Outcome;
}

impl Files for Project {
    fn filesystem(&self, keys: &str) {
        self.global_config(&format!("jail:\n  filesystem: {{{keys}}}\n"));
    }

    fn link(&self, path: &str, points_to: impl AsRef<Path>) {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink(points_to, path).unwrap();
    }

    fn why(&self, action: &str, path: &str) -> Outcome {
        self.vis_jail(&["why", action]).arg(self.path(path)).outcome()
    }

    fn repository(&self) {
        let config = "[user]\nname = T\nemail = t@example.com\n[init]\ndefaultBranch = main\n\
                      [protocol \"file\"]\nallow = always\n";
        self.write("~/.gitconfig", config);
        self.unjailed("git init -q && echo 1 > file && git add -A && git commit -qm one").ok();
    }

    #[track_caller]
    fn refused(&self, script: &str) -> Outcome {
        let outcome = self.jailed(script);
        assert!(!outcome.status.success(), "`{script}` succeeded in the jail: {outcome:#?}");
        self.unjailed(&format!(
            "cp -a . ../copy && cd ../copy && ({script}); done=$?; rm -rf ../copy; exit $done"
        ))
        .ok();
        outcome
    }
}

/// A jail that stays up while the test changes things on the host.
struct Session {
    jail: Child,
    answers: BufReader<ChildStdout>,
}

impl Session {
    fn start(project: &Project) -> Self {
        Self::of(project.run(&["sh"]))
    }

    fn of(mut shell: Command) -> Self {
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut jail = shell.spawn().unwrap();
        let mut session = Self { answers: BufReader::new(jail.stdout.take().unwrap()), jail };
        assert!(session.can("true"));
        session
    }

    fn can(&mut self, script: &str) -> bool {
        writeln!(self.jail.stdin.as_ref().unwrap(), "({script}) >/dev/null 2>&1; echo $?").unwrap();
        let mut status = String::new();
        self.answers.read_line(&mut status).unwrap();
        assert!(!status.is_empty(), "the jail has ended");
        status == "0\n"
    }

    /// Ends the jail, and gives what the launcher said.
    fn end(self) -> String {
        let output = self.jail.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}
