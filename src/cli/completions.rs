//! `vis-jail completions`: a shell's completion script.

use std::process::ExitCode;

use clap::CommandFactory;

use crate::failure::Failure;
use crate::style;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  vis-jail completions bash > ~/.local/share/bash-completion/completions/vis-jail"
)]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    // Generated into memory, because the generator panics when its reader has gone.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "vis-jail", &mut script);
    // For bash it spells a hyphen in the program's name in two ways, which breaks subcommands.
    style::print(String::from_utf8_lossy(&script).replace("vis__subcmd__jail", "vis__jail"))?;
    Ok(ExitCode::SUCCESS)
}
