//! `run` and `shell`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use vis_jail::egress::{Answer, Hooks};
use vis_jail::policy::network::Target;
use vis_jail::text::printable;
use vis_jail::{Backend, Command, Foreground, Jail, JailBuilder};

use crate::failure::Failure;
use crate::options::PolicyOptions;
use crate::report::{Report, ReportOptions};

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

/// A command, or a script for the shell.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct What {
    /// Run STRING with /bin/sh
    #[arg(short = 'c', value_name = "STRING", allow_hyphen_values = true)]
    script: Option<OsString>,
    /// The program and its arguments
    #[arg(value_name = "CMD", trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    words: Vec<OsString>,
}

#[derive(clap::Args)]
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

/// What every command that starts a jail takes.
#[derive(clap::Args)]
pub struct JailOptions {
    #[command(flatten)]
    backend: BackendOption,
    /// Also report refused files, and the policy change that would allow them (slower)
    #[arg(long)]
    trace: bool,
    /// Work on a private copy, which `draft diff` shows and `draft apply` lands
    #[arg(long, value_name = "NAME")]
    draft: Option<String>,
    #[command(flatten)]
    pub policy: PolicyOptions,
}

#[derive(clap::Args)]
pub struct BackendOption {
    /// What confines the command; auto takes the first that can enforce the policy
    #[arg(long, value_name = "NAME", value_parser = backend_names())]
    backend: Option<Choice>,
}

impl BackendOption {
    pub fn chosen(&self) -> Option<Backend> {
        self.backend.and_then(|choice| choice.0)
    }
}

/// A backend, or `auto`.
#[derive(Clone, Copy)]
struct Choice(Option<Backend>);

fn backend_names() -> impl TypedValueParser<Value = Choice> {
    let names = ["auto"].into_iter().chain(Backend::ALL.iter().map(|backend| backend.name()));
    PossibleValuesParser::new(names).map(|name| Choice(name.parse().ok()))
}

pub fn run(args: Args, foreground: Foreground) -> Result<ExitCode, Failure> {
    args.options.run(foreground, |jail| args.what.command(jail))
}

pub fn shell(args: ShellArgs, foreground: Foreground) -> Result<ExitCode, Failure> {
    let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    args.options.run(foreground, |jail| jail.command(shell.unwrap_or_else(|| "/bin/sh".into())))
}

impl What {
    pub fn command(&self, jail: &Jail) -> Command {
        let Some((program, arguments)) = self.words.split_first() else {
            return jail.shell(self.script.as_deref().unwrap_or_default());
        };
        let mut command = jail.command(program);
        command.args(arguments);
        command
    }
}

impl JailOptions {
    pub fn builder(&self, report: &Report) -> Result<JailBuilder, Failure> {
        let policy =
            self.policy.load_for_run().inspect_err(|failure| report.not_started(failure))?;
        let builder = Jail::builder(policy).backend(self.backend.chosen());
        let builder = report.file().into_iter().fold(builder, JailBuilder::protect);
        let builder = self.draft.iter().fold(builder, JailBuilder::draft);
        Ok(builder.trace(self.trace).on_event(report.listener()))
    }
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
