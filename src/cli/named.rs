//! `start`, `exec`, `stop` and `list`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use vis_jail::Foreground;
use vis_jail::config::parse_variable;
use vis_jail::named::Registry;
use vis_jail::policy::Source;

use crate::failure::{Failure, SETUP};
use crate::options::{JailOptions, What};
use crate::report::ReportOptions;
use crate::style;

/// Start a named jail, whose commands share files, processes and loopback
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vis-jail start web --port 5173")]
pub struct StartArgs {
    /// The name to use with exec and stop
    name: String,
    /// Hold the jail in this process, and write a byte to stdout when it is ready
    #[arg(long, hide = true)]
    hold: bool,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    jail: JailOptions,
}

/// Run a command in a named jail
#[derive(clap::Args)]
#[command(after_help = "Examples:
  vis-jail exec web -c 'npm run dev >dev.log 2>&1 &'
  vis-jail exec web -- curl localhost:5173")]
pub struct ExecArgs {
    /// The jail's name
    name: String,
    #[command(flatten)]
    what: What,
    /// Start in DIR [default: here, if that is in the workspace, else where the jail started]
    #[arg(short = 'C', value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    directory: Option<PathBuf>,
    /// Pass one of your variables, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Kill the command after this long, such as 90s or 10m, and exit with 124
    #[arg(long, value_name = "DURATION", value_parser = vis_jail::config::parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    report: ReportOptions,
}

/// End a named jail, and everything in it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vis-jail stop web")]
pub struct StopArgs {
    /// The jail's name
    name: String,
}

/// List the named jails that are running
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vis-jail list --json")]
pub struct ListArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn start(args: StartArgs) -> Result<ExitCode, Failure> {
    if args.hold {
        return hold(&args);
    }
    // Any approval is asked for here, where there is still a terminal.
    let report = args.report.open()?;
    args.jail.policy.load_for_run().inspect_err(|failure| report.not_started(failure))?;
    let mut holder = std::process::Command::new(std::env::current_exe()?);
    holder.args(["start", "--hold"]).args(std::env::args_os().skip(2));
    let mut holder = holder.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    if holder.stdout.take().is_some_and(|mut ready| ready.read_exact(&mut [0]).is_ok()) {
        return Ok(ExitCode::SUCCESS);
    }
    // It has said what is wrong.
    Ok(ExitCode::from(holder.wait()?.code().map_or(SETUP, |code| code as u8)))
}

fn hold(args: &StartArgs) -> Result<ExitCode, Failure> {
    rustix::process::setsid().map_err(std::io::Error::from)?;
    let inherited = inherited_descriptors()?;
    let listener = Registry::open()?.claim(&args.name)?;
    let report = args.report.open()?;
    let jail = args.jail.builder(&report)?.start()?;

    // Whoever reads the output of `start` must not be kept waiting by this process, nor a lock held.
    inherited.into_iter().for_each(|descriptor| _ = nix::unistd::close(descriptor));
    let null = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stderr(&null).map_err(std::io::Error::from)?;
    std::io::stdout().write_all(b"\n")?;
    rustix::stdio::dup2_stdout(&null).map_err(std::io::Error::from)?;
    listener.serve(&jail)?;
    Ok(ExitCode::SUCCESS)
}

/// Those above the standard streams. Call it before anything is opened.
fn inherited_descriptors() -> std::io::Result<Vec<RawFd>> {
    let listed = std::fs::read_dir("/dev/fd")?.flatten();
    let mut all: Vec<RawFd> =
        listed.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    // The listing's own has gone by now.
    all.retain(|number| {
        *number > 2 && std::fs::symlink_metadata(format!("/dev/fd/{number}")).is_ok()
    });
    Ok(all)
}

pub fn exec(args: ExecArgs) -> Result<ExitCode, Failure> {
    let report = args.report.open()?;
    let connect = || {
        let jail = Registry::open()?.connect(&args.name)?;
        report.file().map(|file| jail.protect(file)).transpose()?;
        Ok(jail)
    };
    let jail = connect().inspect_err(|failure| report.not_started(failure))?;
    jail.on_event(report.listener());

    let mut command = args.what.command(&jail);
    let workspace = jail.description().workspace.as_ref();
    let here = std::env::current_dir()
        .ok()
        .filter(|here| workspace.is_some_and(|it| here.starts_with(it)));
    if let Some(directory) = args.directory.map(std::path::absolute).transpose()?.or(here) {
        command.current_dir(directory);
    }
    for (name, source) in args.env.into_iter().map(parse_variable) {
        match source {
            // The variable is this caller's, and not that of the process that holds the jail.
            Source::Env(from) => command.env(name, std::env::var_os(from).unwrap_or_default()),
            other => command.env_from(name, other),
        };
    }
    if let Some(timeout) = args.timeout {
        command.timeout(timeout);
    }
    let exit = command.run_in(&Foreground::default());
    drop((command, jail));
    report.conclude(exit)
}

pub fn stop(args: StopArgs) -> Result<ExitCode, Failure> {
    Registry::open()?.connect(&args.name)?.stop();
    Ok(ExitCode::SUCCESS)
}

pub fn list(args: ListArgs) -> Result<ExitCode, Failure> {
    let jails = Registry::open()?.list()?.into_iter().map(|(name, jail)| {
        let backend = jail.backend.map_or("none", vis_jail::Backend::name);
        (name, backend, jail.pid, jail.workspace)
    });
    if args.json {
        let each = jails.map(|(name, backend, pid, workspace)| {
            let workspace = workspace.as_deref().map(std::path::Path::to_string_lossy);
            serde_json::json!({"name": name, "backend": backend, "pid": pid, "workspace": workspace})
        });
        style::print(style::json(&each.collect()))?;
    } else if jails.len() > 0 {
        let rows = jails.map(|(name, backend, pid, workspace)| {
            let workspace = workspace.map_or("no workspace".into(), |path| style::short(&path));
            [name, backend.into(), format!("pid {pid}"), workspace]
        });
        style::print(style::table(
            [style::STRONG, style::FAINT, style::FAINT, Default::default()],
            rows,
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
