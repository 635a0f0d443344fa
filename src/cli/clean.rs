//! `vis-jail clean`: removes what jails have kept for a project.

use std::path::PathBuf;
use std::process::ExitCode;

use vis_jail::plan;
use vis_jail::text::printable;

use crate::failure::Failure;
use crate::options::PolicyOptions;
use crate::style;

/// Remove the project's private home and temp folder
#[derive(clap::Args)]
#[command(after_help = "With --home NAME, it removes that shared home instead.\n\nExamples:\n  \
    vis-jail clean\n  vis-jail clean --home codex\n  vis-jail clean --forget ~/.local")]
pub struct Args {
    /// Remove nothing, but trust the links in a folder that a jail could once write
    #[arg(long, value_name = "DIR")]
    forget: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let policy = args.policy.load()?;
    let done = match args.forget {
        Some(folder) if plan::forget_writable(&policy, &folder)? => {
            format!(
                "Links in {} are trusted again, until a jail can write there.",
                folder.display()
            )
        }
        Some(folder) => format!("No jail was given {} to write.", folder.display()),
        None => match plan::clean(&policy)? {
            Some(folder) => format!("Removed {}", folder.display()),
            None => "There is nothing to remove.".into(),
        },
    };
    style::print(format!("{}\n", printable(done)))?;
    Ok(ExitCode::SUCCESS)
}
