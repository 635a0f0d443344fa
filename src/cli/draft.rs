//! `draft list`, `diff`, `apply` and `discard`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use vis_jail::draft::{self, Draft, Outcome, Selection, Summary};
use vis_jail::policy::Policy;
use vis_jail::text::shell_word;

use crate::draft_diff::{self, Names};
use crate::failure::Failure;
use crate::options::PolicyOptions;
use crate::style;

/// Review and land what `run --draft NAME` changed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  vis-jail run --draft deps -- npm install
  vis-jail draft diff deps
  vis-jail draft apply deps")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List your drafts, in every project
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what a draft would change
    Diff {
        #[command(flatten)]
        part: Part,
        /// List the paths, without their content
        #[arg(long)]
        summary: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        policy: PolicyOptions,
    },
    /// Land a draft's changes; exits with 1, and lands nothing, if one conflicts
    Apply {
        #[command(flatten)]
        part: Part,
        /// Overwrite the files that you changed since the draft began
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        policy: PolicyOptions,
    },
    /// Remove a draft and its changes
    Discard {
        /// The draft's name
        name: String,
        #[command(flatten)]
        policy: PolicyOptions,
    },
}

#[derive(clap::Args)]
struct Part {
    /// The draft's name
    name: String,
    /// Only the changes at and under these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl Part {
    fn selection(&self) -> Selection {
        self.paths.iter().fold(Selection::default(), Selection::path)
    }
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    match args.action {
        Action::List { json } => list(json)?,
        Action::Diff { part, summary, json, policy } => {
            let policy = policy.load()?;
            let review = Draft::open(&policy, &part.name)?.review_of(&part.selection())?;
            draft_diff::show(&review, &policy, !summary, json)?;
        }
        Action::Apply { part, force, policy } => {
            let policy = policy.load()?;
            let draft = Draft::open(&policy, &part.name)?;
            let outcome = draft.apply(&part.selection().overwrite_conflicts(force))?;
            return tell(&outcome, &part.name, &policy);
        }
        Action::Discard { name, policy } => Draft::open(&policy.load()?, &name)?.discard()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(json: bool) -> Result<(), Failure> {
    // No config file has a say in this, so a broken one is no obstacle.
    let loader = vis_jail::config::Loader::new().vanilla().no_workspace();
    let drafts = draft::list(&loader.preview()?).into_iter();
    if json {
        let each = drafts.map(|Summary { name, project, began, is_in_use, .. }| {
            let project = project.map(|path| path.to_string_lossy().into_owned());
            let began = began.map(|time| humantime::format_rfc3339_seconds(time).to_string());
            serde_json::json!({"name": name, "project": project, "began": began, "in_use": is_in_use})
        });
        return style::print(style::json(&each.collect()));
    }
    if drafts.len() == 0 {
        return Ok(());
    }
    let rows = drafts.map(|draft| {
        let age = draft.began.map(|began| age(began.elapsed().unwrap_or_default()));
        let project = draft.project.map_or("unreadable".into(), |path| style::short(&path));
        let used = if draft.is_in_use { "in use" } else { "" };
        [draft.name, project, age.unwrap_or_default(), used.into()]
    });
    style::print(style::table([style::STRONG, Default::default(), style::FAINT, style::NOTE], rows))
}

fn age(elapsed: Duration) -> String {
    let text = humantime::format_duration(Duration::from_secs(elapsed.as_secs())).to_string();
    format!("{} ago", text.split(' ').next().unwrap_or_default())
}

fn tell(outcome: &Outcome, name: &str, policy: &Policy) -> Result<ExitCode, Failure> {
    let (names, name) = (Names::new(policy), shell_word(name));
    if !outcome.conflicts.is_empty() {
        anstream::eprint!("{}", draft_diff::summary(&outcome.conflicts, &names));
        return Err(Failure::new(
            1,
            "nothing was applied, because of these conflicts. \
             Name the paths to apply, or overwrite your own changes with --force",
        ));
    }
    let mut text = draft_diff::summary(&outcome.applied, &names);
    text += &format!("applied {}", draft_diff::count(outcome.applied.len(), "change"));
    text += &match outcome.is_finished {
        true => "; the draft is finished, and has been removed".into(),
        false => format!("; the rest stays until `vis-jail draft discard {name}`"),
    };
    anstream::eprint!("{}", draft_diff::summary(&outcome.withheld, &names));
    style::print(text).map(|()| ExitCode::SUCCESS)
}
