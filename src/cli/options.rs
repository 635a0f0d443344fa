//! The flags that commands share: what to run, in which jail, and under which policy.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use vis_jail::config::{ConfigError, Loader, parse_variable};
use vis_jail::policy::Policy;
use vis_jail::policy::files::Access;
use vis_jail::{Backend, Command, Jail, JailBuilder};

use crate::failure::{Failure, SETUP, USAGE};
use crate::report::Report;
use crate::{style, trust};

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

impl What {
    /// What these words say, if they hold no option.
    pub fn alone(words: &[OsString]) -> Option<Self> {
        let (script, words) = match words {
            [flag, script] if flag == "-c" => (Some(script.clone()), &[][..]),
            [dashes, _, ..] if dashes == "--" => (None, &words[1..]),
            [program, ..] if !program.as_encoded_bytes().starts_with(b"-") => (None, words),
            _ => return None,
        };
        Some(Self { script, words: words.into() })
    }

    pub fn command(&self, jail: &Jail) -> Command {
        let Some((program, arguments)) = self.words.split_first() else {
            return jail.shell(self.script.as_deref().unwrap_or_default());
        };
        let mut command = jail.command(program);
        command.args(arguments);
        command
    }
}

/// What every command that starts a jail takes.
#[derive(clap::Args, Default)]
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

#[derive(clap::Args, Default)]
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

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Policy")]
pub struct PolicyOptions {
    /// Start in DIR; other relative paths start from it too
    #[arg(short = 'C', value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    directory: Option<PathBuf>,
    /// Read FILE after the other config files
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Skip the config files in ~/.vis
    #[arg(long)]
    no_global: bool,
    /// Skip the project's config files
    #[arg(long)]
    no_project: bool,
    /// Skip both the global and the project's config files
    #[arg(long)]
    vanilla: bool,
    /// Approve, for this run, the project files with the hash that `trust` prints
    #[arg(long, value_name = "HASH")]
    trust: Option<String>,
    /// Make DIR the workspace, or have none
    #[arg(long, value_name = "DIR|none", value_hint = clap::ValueHint::DirPath)]
    workspace: Option<PathBuf>,
    /// Make the workspace read-only
    #[arg(long)]
    read_only: bool,
    /// Use a private home that projects share, such as for a tool's login
    #[arg(long, value_name = "NAME")]
    home: Option<String>,
    /// Allow a toolchain's registry, or grant ssh or gpu
    #[arg(long, value_name = "NAME")]
    profile: Vec<String>,
    /// Let the command read PATH
    #[arg(long, value_name = "PATH")]
    ro: Vec<PathBuf>,
    /// Let the command read and write PATH
    #[arg(long, value_name = "PATH")]
    rw: Vec<PathBuf>,
    /// Add a host to the allowlist, or start one
    #[arg(long, value_name = "PATTERN")]
    allow_domain: Vec<String>,
    /// Drop every host and port that config files and profiles allow
    #[arg(long)]
    no_network: bool,
    /// Let the host reach this port of the jail
    #[arg(long, value_name = "N")]
    port: Vec<u16>,
    /// Let the jail reach this port of the host
    #[arg(long, value_name = "N")]
    host_port: Vec<u16>,
    /// Pass one of your variables, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Do not load .env and .env.local
    #[arg(long)]
    no_dotenv: bool,
}

impl PolicyOptions {
    /// The policy, to be looked at. Nothing is written.
    pub fn load(&self) -> Result<Policy, Failure> {
        Ok(self.loader().preview()?)
    }

    /// The policy for a jail. On a terminal, it offers the approval that the project lacks.
    pub fn load_for_run(&self) -> Result<Policy, Failure> {
        let loader = self.loader();
        match loader.load() {
            Err(ConfigError::Unapproved(review)) if self.trust.is_some() => {
                let refusal = ConfigError::Unapproved(review);
                Err(Failure::new(
                    USAGE,
                    format!(
                        "the project's files do not have the hash that --trust names\n{refusal}"
                    ),
                ))
            }
            Err(ConfigError::Unapproved(review)) if trust::can_ask() => {
                trust::offer(&review)?;
                Ok(loader.load()?)
            }
            loaded => Ok(loaded?),
        }
    }

    pub fn loader(&self) -> Loader {
        fn each<T: Clone>(loader: Loader, values: &[T], add: fn(Loader, T) -> Loader) -> Loader {
            values.iter().cloned().fold(loader, add)
        }
        let mut loader = Loader::new();
        let switches = [
            (self.no_global, Loader::no_global as fn(Loader) -> Loader),
            (self.no_project, Loader::no_project),
            (self.vanilla, Loader::vanilla),
            (self.read_only, Loader::read_only),
            (self.no_network, Loader::no_network),
            (self.no_dotenv, Loader::no_dotenv),
        ];
        for (_, switch) in switches.into_iter().filter(|(given, _)| *given) {
            loader = switch(loader);
        }
        loader = each(loader, self.directory.as_slice(), Loader::directory);
        loader = each(loader, &self.config, Loader::config);
        loader = each(loader, self.trust.as_slice(), Loader::trust);
        loader = each(loader, self.workspace.as_slice(), |loader, folder| {
            match folder.as_os_str() == "none" {
                true => loader.no_workspace(),
                false => loader.workspace(folder),
            }
        });
        loader = each(loader, self.home.as_slice(), Loader::home);
        loader = each(loader, &self.profile, Loader::profile);
        loader = each(loader, &self.ro, |loader, path| loader.root(path, Access::ReadOnly));
        loader = each(loader, &self.rw, |loader, path| loader.root(path, Access::ReadWrite));
        loader = each(loader, &self.allow_domain, Loader::allow_domain);
        loader = each(loader, &self.port, Loader::inbound_port);
        loader = each(loader, &self.host_port, Loader::host_port);
        each(loader, &self.env, |loader, text| {
            let (name, source) = parse_variable(text);
            loader.env(name, source)
        })
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        match error {
            ConfigError::Store { .. } => Self::new(SETUP, error),
            ConfigError::Directory { .. } => Self::new(USAGE, error),
            _ => Self { status: USAGE, message: style::report(&error.to_string()) },
        }
    }
}
