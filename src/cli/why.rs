//! `vis-jail why`: the verdict on one action, the deciding rule, and what would allow it.

use std::process::ExitCode;

use anstyle::Style;
use serde_json::json;
use vis_jail::policy::Policy;
use vis_jail::text::printable;

use crate::failure::Failure;
use crate::options::PolicyOptions;
use crate::style::{self, BAD, FAINT, GOOD, paint};

/// Explain whether something is allowed, by which rule, and what would allow it
#[derive(clap::Args)]
#[command(mut_args = |flag| flag.global(true))]
#[command(after_help = "Exits with 0 if it is allowed and 1 if it is denied.\n\nExamples:\n  \
    vis-jail why read ~/.ssh/config\n  vis-jail why net POST https://api.github.com/gists\n  \
    vis-jail why env GITHUB_TOKEN")]
pub struct Args {
    #[command(subcommand)]
    question: Question,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyOptions,
}

#[derive(clap::Subcommand)]
enum Question {
    #[command(flatten)]
    File(crate::why_file::Question),
    /// Whether the command may reach a host, or send it a request
    #[command(after_help = "Examples:\n  vis-jail why net github.com:22\n  \
        vis-jail why net POST https://api.github.com/gists")]
    Net(crate::why_net::Args),
    /// Whether the command gets a variable
    #[command(after_help = "Example:\n  vis-jail why env GITHUB_TOKEN")]
    Env {
        /// The variable's name
        name: String,
    },
}

/// A verdict in words. Its text may come from anywhere: it is made inert when printed.
pub struct Answer {
    pub allowed: bool,
    /// What was asked about, such as `read /etc/hosts`.
    pub subject: String,
    pub reason: String,
    /// Where the deciding rule was written, unless the reason says so.
    pub origin: Option<String>,
    /// Flags or config lines, any one of which would allow it.
    pub fixes: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let policy = args.policy.load()?;
    let answer = match args.question {
        Question::File(question) => crate::why_file::answer(&policy, &question)?,
        Question::Net(question) => crate::why_net::answer(&policy, &question)?,
        Question::Env { name } => variable(&policy, &name)?,
    };
    style::print(if args.json { answer.as_json() } else { answer.as_text() })?;
    Ok(u8::from(!answer.allowed).into())
}

fn variable(policy: &Policy, name: &str) -> Result<Answer, Failure> {
    let verdict = vis_jail::environment::explain(policy, name)?;
    Ok(Answer {
        allowed: verdict.passes,
        subject: format!("env {name}"),
        reason: verdict.reason,
        origin: Some(verdict.origin.to_string()),
        fixes: verdict.fixes,
    })
}

impl Answer {
    fn as_text(&self) -> String {
        let verdict = if self.allowed { paint(GOOD, "allowed") } else { paint(BAD, "denied") };
        let mut rows = vec![["because".into(), self.reason.clone()]];
        rows.extend(self.origin.iter().map(|origin| ["rule".into(), style::with_tildes(origin)]));
        let labels = ["to allow"].into_iter().chain(std::iter::repeat("or"));
        rows.extend(labels.zip(&self.fixes).map(|(label, fix)| [label.into(), fix.clone()]));
        format!(
            "{verdict}: {}\n{}",
            printable(&self.subject),
            style::table([FAINT, Style::new()], rows)
        )
    }

    fn as_json(&self) -> String {
        let Self { allowed, subject, reason, origin, fixes } = self;
        style::json(
            &json!({"allowed": allowed, "subject": subject, "reason": reason, "origin": origin, "fixes": fixes}),
        )
    }
}
