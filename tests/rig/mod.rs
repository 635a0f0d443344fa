//! Fixtures for tests that drive the real binary. `sealed`, beside this file, is where they run.
#![allow(dead_code, reason = "each test binary uses its own part of the rig")]

#[cfg(target_os = "linux")]
pub mod terminal;
pub mod timing;
pub mod usage;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// Makes one test for each backend from a `fn(&Project)`.
#[cfg(target_os = "macos")]
#[macro_export]
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            #[test]
            fn seatbelt() {
                super::$test(&$crate::rig::Project::on("seatbelt"));
            }
        })*
    };
}

/// Makes one test for each backend from a `fn(&Project)`.
#[cfg(target_os = "linux")]
#[macro_export]
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => { $crate::on_backends!([namespaces, bwrap, landlock]: $($test),*); };
}

/// Like `on_every_backend`, for behaviour that only the backends with a mount namespace have.
#[macro_export]
macro_rules! on_namespace_backends {
    ($($test:ident),* $(,)?) => { $crate::on_backends!([namespaces, bwrap]: $($test),*); };
}

#[doc(hidden)]
#[macro_export]
macro_rules! on_backends {
    ($backends:tt: $($test:ident),*) => { $($crate::on_backends!(@one $test $backends);)* };
    (@one $test:ident [$($backend:ident),*]) => {
        // It counts as used where none of these backends exists.
        const _: fn(&$crate::rig::Project) = $test;
        #[cfg(target_os = "linux")]
        mod $test {
            $(#[test]
            fn $backend() {
                super::$test(&$crate::rig::Project::on(stringify!($backend)));
            })*
        }
    };
}

/// Starts a Secret Service, and waits for it, or else the bus would start a second, locked one.
pub const START_KEYRING: &str = "\
    printf password | gnome-keyring-daemon --unlock --components=secrets >/dev/null 2>&1
    until dbus-send --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.NameHasOwner \
        string:org.freedesktop.secrets | grep -q true; do sleep 0.02; done";

/// The rig's folder. Panics outside the sealed network, so that no test sends traffic from there.
pub fn root() -> PathBuf {
    std::env::var_os("VIS_JAIL_RIG").expect("run the tests with `cargo test`").into()
}

/// Whether the tests run under `restricted`, which itself refuses some of what a jail does.
pub fn is_restricted() -> bool {
    std::env::var_os("RIG_HOST").is_some()
}

pub fn binary() -> PathBuf {
    root().join("build/vis-jail")
}

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A user's fresh home directory, with a workspace in it.
pub struct Project {
    pub backend: &'static str,
    /// Holds the home directory, and has room for folders that belong to nobody's policy.
    pub outside: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    _folder: tempfile::TempDir,
}

impl Project {
    pub fn new() -> Self {
        Self::on("auto")
    }

    pub fn on(backend: &'static str) -> Self {
        let folder = tempfile::Builder::new().prefix("p").tempdir_in(root().join("projects"));
        let folder = folder.unwrap();
        let (outside, home) = (folder.path().to_owned(), folder.path().join("home"));
        let workspace = home.join("project");
        fs::create_dir_all(&workspace).unwrap();
        Self { backend, outside, home, workspace, _folder: folder }
    }

    /// Whether paths are mounted, which the landlock backend does without.
    pub fn has_mounts(&self) -> bool {
        self.backend != "landlock"
    }

    /// The strongest kind of deny that the backend takes inside the workspace.
    pub fn strongest_deny(&self) -> &'static str {
        if self.has_mounts() { "deny_read" } else { "deny_write" }
    }

    /// Resolves `~/...` against the home directory, and other relative paths against the workspace.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("~").map_or_else(|_| self.workspace.join(path), |p| self.home.join(p))
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn write_program(&self, path: impl AsRef<Path>, content: &str) -> PathBuf {
        let path = self.write(path, content);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// Copies a file of the checkout into the workspace.
    pub fn copy_in(&self, source: &str) {
        let source = root().join("checkout").join(source);
        fs::copy(&source, self.path(source.file_name().unwrap())).unwrap();
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// Writes the user's global config, which needs no approval.
    pub fn global_config(&self, yaml: &str) {
        self.write("~/.vis/vis-jail.yml", yaml);
    }

    /// Any program, as this user would start it from the workspace with no jail.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.workspace).stdin(Stdio::null());
        command.env("HOME", &self.home).env("USER", "tester").env("LANG", "C.UTF-8");
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin");
        command
    }

    pub fn loader(&self) -> vis_jail::config::Loader {
        let variables = [("HOME", self.home.as_os_str()), ("PATH", "/usr/bin:/bin".as_ref())];
        vis_jail::config::Loader::new().launcher_variables(variables).directory(&self.workspace)
    }

    /// A jail of this user's, through the library.
    pub fn builder(&self) -> vis_jail::JailBuilder {
        vis_jail::Jail::builder(self.loader().load().unwrap()).backend(self.backend.parse().ok())
    }

    pub fn vis_jail(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(binary());
        command.args(arguments);
        command
    }

    /// `vis-jail run` on this project's backend.
    pub fn run(&self, arguments: &[&str]) -> Command {
        let mut command = self.vis_jail(&["run", "--backend", self.backend]);
        command.args(arguments);
        command
    }

    /// Runs a shell script in the jail, and checks that it really started.
    #[track_caller]
    pub fn jailed(&self, script: &str) -> Outcome {
        self.jailed_with(&[], script)
    }

    #[track_caller]
    pub fn jailed_with(&self, flags: &[&str], script: &str) -> Outcome {
        let script = format!("echo started; {script}");
        let mut outcome = self.run(flags).args(["-c", &script]).outcome();
        let Some(rest) = outcome.stdout.strip_prefix("started\n") else {
            panic!("the command did not start: {outcome:#?}");
        };
        outcome.stdout = rest.to_owned();
        outcome
    }

    pub fn unjailed(&self, script: &str) -> Outcome {
        self.command("sh").args(["-c", script]).outcome()
    }

    /// Shows that the script starts and fails in the jail, and then succeeds with no jail.
    #[track_caller]
    pub fn contained(&self, script: &str) -> Outcome {
        self.contained_with(&[], script)
    }

    #[track_caller]
    pub fn contained_with(&self, flags: &[&str], script: &str) -> Outcome {
        let outcome = self.jailed_with(flags, script);
        assert!(!outcome.status.success(), "`{script}` succeeded in the jail: {outcome:#?}");
        self.unjailed(script).ok();
        outcome
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts success, and gives stdout without the last line break.
    #[track_caller]
    pub fn ok(&self) -> &str {
        self.exits(0).stdout.trim_end()
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        self
    }

    /// Asserts that stderr has this text.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}: {self:#?}");
        self
    }

    /// Asserts that stdout has this text.
    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "stdout lacks {text:?}: {self:#?}");
        self
    }
}

/// A command that is killed when this is dropped.
pub struct Background(pub std::process::Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub trait Finish {
    fn outcome(&mut self) -> Outcome;
}

impl Finish for Command {
    fn outcome(&mut self) -> Outcome {
        let output = self.output().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome {
            status: output.status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}
