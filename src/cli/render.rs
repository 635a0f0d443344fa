//! `render`.

use std::process::ExitCode;

use vis_jail::Backend;

use crate::failure::Failure;
use crate::options::PolicyOptions;
use crate::style;

/// Print what a backend would be given for the policy
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vis-jail render bwrap --read-only")]
pub struct Args {
    /// The backend to render for
    format: Format,
    #[command(flatten)]
    policy: PolicyOptions,
}

#[derive(Clone, clap::ValueEnum)]
enum Format {
    /// The arguments for bubblewrap. Landlock and seccomp are applied inside it
    Bwrap,
    /// The profile for the sandbox of macOS
    Seatbelt,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let backend = match args.format {
        Format::Bwrap => Backend::Bwrap,
        Format::Seatbelt => Backend::Seatbelt,
    };
    style::print(backend.render(&args.policy.load()?)?)?;
    Ok(ExitCode::SUCCESS)
}
