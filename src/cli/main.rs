//! The `vis-jail` command. It uses the library's public API alone.

mod failure;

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
enum Command {}

impl Command {
    fn run(self) -> Result<ExitCode, Failure> {
        match self {}
    }
}

fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|failure| {
        anstream::eprintln!("{}", failure.message);
        ExitCode::from(failure.status)
    })
}
