//! The public way to a policy.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::flags::GivenFlags;
use super::sources::{Sources, invalid};
use super::store::Store;
use super::{ConfigError, Problem, Review, discover};
use crate::policy::files::Access;
use crate::policy::{Launcher, Policy, Source, Sourced};

/// Loads a policy from config files and options. Each method is one of the command's flags.
///
/// ```no_run
/// use vis_jail::config::Loader;
///
/// let from_files = Loader::new().directory("/srv/project").load()?;
/// let from_code =
///     Loader::new().vanilla().workspace("/srv/project").allow_domain("pypi.org").load()?;
/// # Ok::<(), vis_jail::config::ConfigError>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Loader {
    directory: Option<PathBuf>,
    launcher_variables: Option<Vec<(OsString, OsString)>>,
    trusted_hash: Option<String>,
    no_dotenv: bool,
    pub(super) config_files: Vec<PathBuf>,
    pub(super) texts: Vec<String>,
    pub(super) no_global: bool,
    pub(super) no_project: bool,
    pub(super) workspace: WorkspaceChoice,
    pub(super) read_only: bool,
    pub(super) flags: GivenFlags,
}

#[derive(Clone, Default)]
pub(super) enum WorkspaceChoice {
    #[default]
    Nearest,
    Folder(PathBuf),
    None,
}

/// What [`Loader::check`] found in files that are valid.
#[derive(Debug)]
#[non_exhaustive]
pub struct Checked {
    /// The files that were read.
    pub files: Vec<PathBuf>,
    /// What a run would warn of.
    pub warnings: Vec<String>,
    /// The catalog entries that nothing allows, in words.
    pub unused_roots: Vec<Sourced<String>>,
    /// What a run would need approval for.
    pub unapproved: Vec<Sourced<String>>,
}

impl Loader {
    /// Reads every tier, from the current directory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts from this directory. Relative paths in the other options start from it too.
    pub fn directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directory = Some(directory.into());
        self
    }

    /// Takes these for the launcher's own variables, `HOME` included, in place of this process's.
    pub fn launcher_variables<K: Into<OsString>, V: Into<OsString>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        self.launcher_variables = Some(variables.collect());
        self
    }

    /// Reads this file after the others. It needs no approval.
    pub fn config(mut self, file: impl Into<PathBuf>) -> Self {
        self.config_files.push(file.into());
        self
    }

    /// Reads this text as a config file, after all files. It needs no approval.
    ///
    /// JSON is YAML, so a serialiser can write it. `${NAME}` is still filled in.
    pub fn yaml(mut self, text: impl Into<String>) -> Self {
        self.texts.push(text.into());
        self
    }

    /// Skips the files in `~/.vis`.
    pub fn no_global(mut self) -> Self {
        self.no_global = true;
        self
    }

    /// Skips the project's files.
    pub fn no_project(mut self) -> Self {
        self.no_project = true;
        self
    }

    /// Skips both the global files and the project's.
    pub fn vanilla(self) -> Self {
        self.no_global().no_project()
    }

    /// Approves, for this load alone, the project files that have this [`Review::hash`].
    pub fn trust(mut self, hash: impl Into<String>) -> Self {
        self.trusted_hash = Some(hash.into());
        self
    }

    /// Makes this folder the workspace, in place of the nearest project.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.workspace = WorkspaceChoice::Folder(folder.into());
        self
    }

    /// Gives the jail no workspace.
    pub fn no_workspace(mut self) -> Self {
        self.workspace = WorkspaceChoice::None;
        self
    }

    /// Makes the workspace read-only.
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    /// Uses the private home of this name, which projects share.
    pub fn home(mut self, name: impl Into<String>) -> Self {
        self.flags.home_name = Some(name.into());
        self
    }

    /// Names a toolchain profile.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.flags.profiles.push(name.into());
        self
    }

    /// Grants a file or folder of the host.
    pub fn root(mut self, path: impl Into<PathBuf>, access: Access) -> Self {
        self.flags.roots.push((path.into(), access));
        self
    }

    /// Adds a host pattern to the allowlist, or starts one.
    pub fn allow_domain(mut self, pattern: impl Into<String>) -> Self {
        self.flags.domains.push(pattern.into());
        self
    }

    /// Drops every host and port that files and profiles allow.
    pub fn no_network(mut self) -> Self {
        self.flags.no_network = true;
        self
    }

    /// Lets the host's loopback reach this port of the jail.
    pub fn inbound_port(mut self, port: u16) -> Self {
        self.flags.inbound_ports.push(port);
        self
    }

    /// Lets the jail reach this port of the host's loopback.
    pub fn host_port(mut self, port: u16) -> Self {
        self.flags.host_ports.push(port);
        self
    }

    /// Declares a variable, in place of any entry of that name.
    pub fn env(mut self, name: impl Into<String>, source: Source) -> Self {
        self.flags.variables.push((name.into(), source));
        self
    }

    /// Does not load `.env` and `.env.local`.
    pub fn no_dotenv(mut self) -> Self {
        self.no_dotenv = true;
        self
    }

    /// The policy to run a jail with. The files that it used are protected in later jails too.
    pub fn load(&self) -> Result<Policy, ConfigError> {
        let (mut sources, policy) = self.approved()?;
        sources.remember(&policy)?;
        Ok(sources.complete(policy, !self.no_dotenv))
    }

    /// The same policy, to be looked at: nothing is written.
    pub fn preview(&self) -> Result<Policy, ConfigError> {
        let (sources, policy) = self.approved()?;
        Ok(sources.complete(policy, !self.no_dotenv))
    }

    /// Validates every file. Unlike in a run, an id that the catalog lacks is an error.
    pub fn check(&self) -> Result<Checked, ConfigError> {
        let (sources, policy) = self.valid(true)?;
        let unused_roots =
            sources.presentable(sources.stack(&sources.project, true).unused_roots());
        let unapproved = self.refusal(&sources, &policy).map(|review| review.widenings().to_vec());
        let Policy { sources: files, warnings, .. } = sources.complete(policy, false);
        Ok(Checked { files, warnings, unused_roots, unapproved: unapproved.unwrap_or_default() })
    }

    /// What the project's files widen, for the user to approve.
    pub fn review(&self) -> Result<Review, ConfigError> {
        let (sources, policy) = self.valid(false)?;
        Ok(sources.full_review(&policy))
    }

    /// Withdraws the approval of the project's files, even broken or deleted ones, and names them.
    pub fn revoke(&self) -> Result<Vec<PathBuf>, ConfigError> {
        let (launcher, named_start) = self.launcher()?;
        let start =
            named_start.map_or(Ok(launcher.start_dir), |named| discover::real_folder(&named))?;
        Store::update(&launcher.state_dir, |store| {
            let ours = |file: &Path| start.starts_with(discover::project_of(file));
            let files = store.files.iter_mut().filter(|(file, _)| ours(file));
            files.filter_map(|(file, approved)| approved.take().map(|_| file.clone())).collect()
        })
    }

    /// Every file that the user has approved, in any project.
    pub fn approved_files(&self) -> Result<Vec<PathBuf>, ConfigError> {
        let files = Store::read(&self.launcher()?.0.state_dir)?.files.into_iter();
        Ok(files.filter_map(|(file, approved)| approved.map(|_| file)).collect())
    }

    fn approved(&self) -> Result<(Sources, Policy), ConfigError> {
        let (sources, policy) = self.valid(false)?;
        match self.refusal(&sources, &policy) {
            Some(review) => Err(ConfigError::Unapproved(Box::new(review))),
            None => Ok((sources, policy)),
        }
    }

    fn refusal(&self, sources: &Sources, policy: &Policy) -> Option<Review> {
        let widenings = sources.unapproved_widenings(policy);
        let review = (!widenings.is_empty()).then(|| sources.review(widenings))?;
        let trusted = self
            .trusted_hash
            .as_ref()
            .is_some_and(|hash| hash.eq_ignore_ascii_case(&review.hash()));
        (!trusted).then(|| review.without_workspace_change())
    }

    fn valid(&self, strict: bool) -> Result<(Sources, Policy), ConfigError> {
        let (sources, mut problems) = Sources::gather(self)?;
        let mut policy = sources.merge(&sources.project, true);
        // With part of the catalog unread, every id would look unknown.
        let may_be_in_catalog =
            |problem: &Problem| problem.key.as_ref().is_none_or(|key| key.starts_with("workspace"));
        let unknown_ids = match problems.iter().any(may_be_in_catalog) {
            true => Vec::new(),
            false => sources.stack(&sources.project, true).unknown_ids(),
        };
        let contradictions = policy.contradictions().into_iter();
        problems.extend(contradictions.map(|each| Problem::at(&each.origin, None, each.value)));
        for problem in unknown_ids {
            match &problem.file {
                Some(file) if !strict => {
                    policy.warnings.push(format!("{}: {problem}", file.display()))
                }
                _ => problems.push(problem),
            }
        }
        if !problems.is_empty() {
            return Err(invalid(problems));
        }
        sources.respect_ceiling()?;
        Ok((sources, policy))
    }

    /// The launcher, and the start directory as the user named it, if that may hold a link.
    pub(crate) fn launcher(&self) -> Result<(Launcher, Option<PathBuf>), ConfigError> {
        let variables =
            self.launcher_variables.clone().unwrap_or_else(|| std::env::vars_os().collect());
        let mut launcher = Launcher { variables, ..Launcher::default() };
        let path_in =
            |name| launcher.variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let unusable =
            |path: &str, reason: String| ConfigError::Directory { path: path.into(), reason };

        let account =
            || nix::unistd::User::from_uid(nix::unistd::geteuid()).ok()?.map(|user| user.dir);
        let home = path_in("HOME").or_else(account);
        let home = home.ok_or_else(|| unusable("~", "set HOME to an absolute path".into()))?;
        let home: PathBuf = home.components().collect();
        let state = path_in("XDG_STATE_HOME").unwrap_or_else(|| home.join(".local/state"));

        let (start_dir, named) = match &self.directory {
            Some(directory) if directory.is_absolute() => {
                (directory.clone(), Some(directory.clone()))
            }
            directory => {
                let current =
                    std::env::current_dir().map_err(|cause| unusable(".", cause.to_string()))?;
                // The shell's own spelling shows whether `cd` went through a link.
                let spelled = path_in("PWD").filter(|pwd| {
                    *pwd != current && pwd.canonicalize().is_ok_and(|real| real == current)
                });
                let named = directory
                    .as_ref()
                    .map(|directory| super::values::absolute(directory, &current, &home));
                (current, named.or(spelled))
            }
        };
        (launcher.home, launcher.state_dir, launcher.start_dir) =
            (home, state.join("vis-jail"), start_dir);
        Ok((launcher, named))
    }
}
