//! `run` and `shell`.

use std::process::ExitCode;
use std::time::Duration;

use vis_jail::egress::{Answer, Hooks};
use vis_jail::policy::network::Target;
use vis_jail::text::printable;
use vis_jail::{Command, Foreground, Jail};

use crate::failure::Failure;
use crate::options::{JailOptions, What};
use crate::report::ReportOptions;

/// Run a command in the jail
#[derive(clap::Args)]
#[command(after_help = "Examples:
  vis-jail run -- cargo test
  vis-jail run --allow-domain pypi.org -c 'pip download requests && ls'")]
pub struct Args {
    #[command(flatten)]
    what: What,
    #[command(flatten)]
    options: RunOptions,
}

/// Run your shell in the jail
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vis-jail shell --no-network")]
pub struct ShellArgs {
    #[command(flatten)]
    options: RunOptions,
}

#[derive(clap::Args, Default)]
struct RunOptions {
    /// Kill the command after this long, such as 90s or 10m, and exit with 124
    #[arg(long, value_name = "DURATION", value_parser = vis_jail::config::parse_duration)]
    timeout: Option<Duration>,
    /// Ask on the terminal about each host that is neither allowed nor denied
    #[arg(long)]
    ask: bool,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    jail: JailOptions,
}

impl Args {
    /// Most launches have no option, and are spared the building of a parser.
    pub fn without_options() -> Option<Self> {
        let what = What::alone(&std::env::args_os().skip(2).collect::<Vec<_>>())?;
        Some(Self { what, options: RunOptions::default() })
    }
}

pub fn run(args: Args, foreground: Foreground) -> Result<ExitCode, Failure> {
    args.options.run(foreground, |jail| args.what.command(jail))
}

pub fn shell(args: ShellArgs, foreground: Foreground) -> Result<ExitCode, Failure> {
    let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    args.options.run(foreground, |jail| jail.command(shell.unwrap_or_else(|| "/bin/sh".into())))
}

impl RunOptions {
    fn run(
        &self,
        mut foreground: Foreground,
        command: impl FnOnce(&Jail) -> Command,
    ) -> Result<ExitCode, Failure> {
        let report = self.report.open()?;
        let hooks = if self.ask { Hooks::default().ask(ask_user) } else { Hooks::default() };
        let jail = self.jail.builder(&report)?.hooks(hooks).foreground(&mut foreground).start()?;
        let mut command = command(&jail);
        if let Some(timeout) = self.timeout {
            command.timeout(timeout);
        }
        let exit = command.run_in(&foreground);
        jail.stop();
        report.conclude(exit)
    }
}

/// Only a whole line counts, since a command can make the terminal type single letters.
fn ask_user(target: &Target) -> Answer {
    let target = printable(target);
    let question =
        format!("vis-jail: let the command reach {target}? [o]nce, for this [r]un, or [N]o: ");
    match Foreground::ask(&question).map(|answer| answer.to_lowercase()).as_deref() {
        Some("o" | "once" | "y" | "yes") => Answer::Once,
        Some("r" | "run") => Answer::ForThisRun,
        _ => Answer::No,
    }
}
