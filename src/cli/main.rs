//! The `vis-jail` command. It uses the library's public API alone.
#![no_main]

mod check;
mod clean;
mod completions;
mod doctor;
mod draft;
mod draft_diff;
mod event_log;
mod failure;
mod init;
mod man;
mod named;
mod options;
mod policy;
mod render;
mod report;
mod run;
#[path = "../sys/start.rs"]
mod start;
mod style;
#[path = "../sync.rs"]
mod sync;
mod trust;
mod verify;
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

/// The command that agents start thousands of times. It is parsed without building the others.
#[derive(Parser)]
#[command(name = "vis-jail")]
enum Frequent {
    Run(run::Args),
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Frequent(Frequent),
    Shell(run::ShellArgs),
    Start(named::StartArgs),
    Exec(named::ExecArgs),
    Stop(named::StopArgs),
    List(named::ListArgs),
    Draft(draft::Args),
    Verify(verify::Args),
    Check(check::Args),
    Policy(policy::Args),
    Why(why::Args),
    Trust(trust::Args),
    Init(init::Args),
    Clean(clean::Args),
    Doctor(doctor::Args),
    Render(render::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Command {
    fn run(self, foreground: Foreground) -> Result<ExitCode, Failure> {
        match self {
            Self::Frequent(Frequent::Run(args)) => run::run(args, foreground),
            Self::Shell(args) => run::shell(args, foreground),
            Self::Start(args) => named::start(args),
            Self::Exec(args) => named::exec(args),
            Self::Stop(args) => named::stop(args),
            Self::List(args) => named::list(args),
            Self::Draft(args) => draft::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Man(args) => man::run(args),
            Self::Render(args) => render::run(args),
            Self::Verify(args) => verify::run(args),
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

fn run() -> Result<ExitCode, Failure> {
    let name = std::env::args_os().nth(1).unwrap_or_default();
    let mut foreground = Foreground::default();
    if name == "run" || name == "shell" {
        // The kernel makes namespaces while the arguments and the policy are read.
        foreground = Foreground::claim()?;
        let mut words = std::env::args_os().take_while(|word| word != "--");
        let backend = words.find(|word| word == "--backend").and_then(|_| words.next());
        foreground.start_early(backend.and_then(|name| name.to_str()?.parse().ok()));
    }
    let parsed = match name == "run" {
        true => run::Args::without_options()
            .map(Frequent::Run)
            .map_or_else(Frequent::try_parse, Ok)
            .map(Command::Frequent),
        false => Cli::try_parse().map(|cli| cli.command),
    };
    match parsed {
        Ok(command) => command.run(foreground),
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
