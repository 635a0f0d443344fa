//! Config files, approval, the environment, and the commands that explain them.

mod commands;
mod forms;
mod helpers;
mod planted;
mod tiers;
mod trust;
mod variables;

use serde_json::Value;

use crate::rig::{Finish, Outcome, Project};

impl Project {
    /// Runs vis-jail with arguments that hold no spaces.
    fn cli(&self, arguments: &str) -> Outcome {
        self.vis_jail(&arguments.split_whitespace().collect::<Vec<_>>()).outcome()
    }

    /// Writes a project file, and approves it.
    #[track_caller]
    fn approve(&self, file: &str, yaml: &str) {
        self.write(file, yaml);
        self.cli("trust --yes").ok();
    }

    #[track_caller]
    fn policy(&self, flags: &str) -> Value {
        serde_json::from_str(self.cli(&format!("policy --json {flags}")).ok()).unwrap()
    }

    /// The values of one key of the effective policy, with `~` for the home directory.
    #[track_caller]
    fn setting(&self, key: &str, flags: &str) -> Vec<String> {
        let policy = self.policy(flags);
        let items = policy["settings"][key].as_array().into_iter().flatten();
        let home = self.home.to_str().unwrap();
        items.map(|item| item["value"].as_str().unwrap().replace(home, "~")).collect()
    }
}

impl Outcome {
    /// Asserts that neither stream has this text.
    #[track_caller]
    fn keeps_quiet_about(&self, text: &str) -> &Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "{text:?} shows: {self:#?}"
        );
        self
    }
}

/// A config that grants one path.
fn granting(path: &str, access: &str) -> String {
    format!("{}jail: {{filesystem: {{allow: [data]}}}}\n", catalog(path, access))
}

fn catalog(path: &str, access: &str) -> String {
    format!("workspace: {{filesystem: [{{id: data, path: \"{path}\", access: {access}}}]}}\n")
}
