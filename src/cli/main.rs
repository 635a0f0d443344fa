//! The `vis-jail` command. It uses the library's public API alone.

mod check;
mod completions;
mod failure;
mod init;
mod options;
mod policy;
mod style;
mod trust;
mod why;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use failure::Failure;

/// Runs commands in a jail, with their traffic behind an egress proxy.
#[derive(Parser)]
#[command(name = "vis-jail", version, after_help = "Example:\n  vis-jail run -- cargo test")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Args),
    Policy(policy::Args),
    Why(why::Args),
    Trust(trust::Args),
    Init(init::Args),
    Completions(completions::Args),
}

impl Command {
    fn run(self) -> Result<ExitCode, Failure> {
        match self {
            Self::Check(args) => check::run(args),
            Self::Policy(args) => policy::run(args),
            Self::Why(args) => why::run(args),
            Self::Trust(args) => trust::run(args),
            Self::Init(args) => init::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}

fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|failure| {
        anstream::eprintln!("{}", failure.message);
        ExitCode::from(failure.status)
    })
}
