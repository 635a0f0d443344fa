//! What can be shown with no Mac: that the profile says what the policy does, and that everything
//! around `sandbox-exec` works.

mod agreement;
mod evaluator;
mod matcher;
mod profile;
#[cfg(target_os = "linux")]
mod running;

use std::fs;
use std::path::PathBuf;

use crate::config::Loader;

/// Each is syntax in a profile, an expression, a shell or a terminal.
const ODD_NAME: &str = "a \"b\") (allow default) [c]\\\n$'é;.*";

/// A user's fresh home, with a workspace in it. Both have odd names.
struct User {
    home: PathBuf,
    workspace: PathBuf,
    _folder: tempfile::TempDir,
}

impl User {
    fn new() -> Self {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let home = folder.path().canonicalize().unwrap().join("my home");
        let workspace = home.join(ODD_NAME);
        fs::create_dir_all(&workspace).unwrap();
        Self { home, workspace, _folder: folder }
    }

    /// `~/` is the home, and other relative paths are in the workspace.
    fn path(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or_else(|| self.workspace.join(path), |it| self.home.join(it))
    }

    fn write(&self, path: &str, content: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// `jail` is that block of the global config, in flow style and without its braces.
    fn loader(&self, jail: &str) -> Loader {
        self.write("~/.vis/vis-jail.yml", &format!("jail: {{{jail}}}"));
        let variables = [("HOME", self.home.as_os_str()), ("PATH", "/usr/bin:/bin".as_ref())];
        Loader::new().directory(&self.workspace).launcher_variables(variables)
    }
}
