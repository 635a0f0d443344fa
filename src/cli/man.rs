//! `man`: the manual pages.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;

use crate::failure::Failure;

/// Write a manual page for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vis-jail man ~/.local/share/man/man1")]
pub struct Args {
    /// The folder to write them to
    #[arg(value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    std::fs::create_dir_all(&args.folder)?;
    clap_mangen::generate_to(crate::Cli::command(), &args.folder)?;
    Ok(ExitCode::SUCCESS)
}
