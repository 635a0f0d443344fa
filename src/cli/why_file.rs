//! `vis-jail why read|write|exec`.

use std::path::{Path, PathBuf};

use vis_jail::plan::{self, Action};
use vis_jail::policy::Policy;

use crate::failure::Failure;
use crate::why::Answer;

#[derive(clap::Subcommand)]
pub enum Question {
    /// Whether the command can read a file or list a folder
    #[command(after_help = "Example:\n  vis-jail why read ~/.ssh/config")]
    Read {
        /// The file or folder
        path: PathBuf,
    },
    /// Whether the command can change or create a file
    #[command(after_help = "Example:\n  vis-jail why write .git/config")]
    Write {
        /// The file or folder
        path: PathBuf,
    },
    /// Whether the command can run a program
    #[command(after_help = "Example:\n  vis-jail why exec cargo")]
    Exec {
        /// Its path, or a name to look up on PATH
        path: PathBuf,
    },
}

pub fn answer(policy: &Policy, question: &Question) -> Result<Answer, Failure> {
    let (verb, action, path): (_, _, &Path) = match question {
        Question::Read { path } => ("read", Action::Read, path),
        Question::Write { path } => ("write", Action::Write, path),
        Question::Exec { path } => ("exec", Action::Exec, path),
    };
    let verdict = plan::why(policy, action, path)?;
    Ok(Answer {
        allowed: verdict.allowed,
        subject: format!("{verb} {}", verdict.path.display()),
        reason: verdict.reason,
        origin: None,
        fixes: verdict.fix.into_iter().collect(),
    })
}
