//! The `vis-jail` command. It uses the library's public API alone.

mod check;
mod clean;
mod completions;
mod event_log;
mod failure;
mod init;
mod named;
mod options;
mod policy;
mod render;
mod report;
mod run;
mod style;
mod trust;
mod why;
mod why_file;
mod why_net;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use vis_jail::Foreground;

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
    Run(run::Args),
    Shell(run::ShellArgs),
    Start(named::StartArgs),
    Exec(named::ExecArgs),
    Stop(named::StopArgs),
    List(named::ListArgs),
    Render(render::Args),
    Check(check::Args),
    Policy(policy::Args),
    Why(why::Args),
    Trust(trust::Args),
    Init(init::Args),
    Clean(clean::Args),
    Completions(completions::Args),
}

impl Command {
    fn run(self, foreground: Foreground) -> Result<ExitCode, Failure> {
        match self {
            Self::Run(args) => run::run(args, foreground),
            Self::Shell(args) => run::shell(args, foreground),
            Self::Start(args) => named::start(args),
            Self::Exec(args) => named::exec(args),
            Self::Stop(args) => named::stop(args),
            Self::List(args) => named::list(args),
            Self::Render(args) => render::run(args),
            Self::Check(args) => check::run(args),
            Self::Policy(args) => policy::run(args),
            Self::Why(args) => why::run(args),
            Self::Trust(args) => trust::run(args),
            Self::Init(args) => init::run(args),
            Self::Clean(args) => clean::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}

/// Runs before the arguments are parsed, so that the kernel makes namespaces meanwhile.
fn claim_foreground() -> Result<Foreground, Failure> {
    if std::env::args_os().nth(1).is_none_or(|command| command != "run" && command != "shell") {
        return Ok(Foreground::default());
    }
    let mut foreground = Foreground::claim()?;
    foreground.start_early();
    Ok(foreground)
}

fn run() -> Result<ExitCode, Failure> {
    let foreground = claim_foreground()?;
    match Cli::try_parse() {
        Ok(cli) => cli.command.run(foreground),
        Err(usage) => {
            drop(foreground);
            usage.exit()
        }
    }
}

fn main() -> ExitCode {
    run().unwrap_or_else(|failure| {
        anstream::eprintln!("{}", failure.message);
        ExitCode::from(failure.status)
    })
}
