//! Everything that a policy is made from, read once: the launcher, the store, files and flags.

use std::path::{Path, PathBuf};

use super::discover::{self, Project};
use super::flags::Flags;
use super::loader::{Loader, WorkspaceChoice};
use super::merge::Stack;
use super::reader::Findings;
use super::store::{Store, is_gone};
use super::tier::Tier;
use super::values::absolute;
use super::{ConfigError, Problem};
use crate::policy::files::{Access, DraftMode, Root, Workspace};
use crate::policy::{Launcher, Origin, Policy, Sourced};

pub(super) struct Sources {
    pub launcher: Launcher,
    pub store: Store,
    pub global: Vec<Tier>,
    pub project: Vec<Tier>,
    /// The `--config` files.
    pub given: Vec<Tier>,
    pub flags: Flags,
    pub workspace: Option<Sourced<Workspace>>,
    /// The larger project that an earlier workspace keeps this one from becoming.
    pub held_back_from: Option<PathBuf>,
    /// The outermost project around a workspace that was picked for its own marker.
    outer_project: Option<PathBuf>,
    /// A root at the workspace, with the `draft` value of a stricter one around it.
    draft_limit: Option<Sourced<Root>>,
    /// The workspace counts only because a root grants it, so it must not go on record as one.
    is_granted: bool,
    workspace_has_config: bool,
    /// Files that this run protects though it does not read them.
    skipped: Vec<PathBuf>,
    warnings: Vec<String>,
}

impl Sources {
    /// With any problem, the sources are incomplete, and fit only for finding more.
    pub(super) fn gather(loader: &Loader) -> Result<(Self, Vec<Problem>), ConfigError> {
        let (mut sources, mut problems) = Self::read(loader, false)?;
        // The roots are known only now, since reading a file takes the workspace.
        if sources.held_back_from.as_ref().is_some_and(|larger| sources.user_grants(larger)) {
            (sources, problems) = Self::read(loader, true)?;
        }
        sources.keep_outer_limits();
        Ok((sources, problems))
    }

    /// Whether the user's own word makes a folder writable, workspace or not.
    fn user_grants(&self, folder: &Path) -> bool {
        let roots = self.merge([], true).files.roots;
        let around = roots.iter().map(|it| &it.value).filter(|it| folder.starts_with(it.place()));
        let innermost = around.max_by_key(|root| (root.place(), root.access));
        innermost.is_some_and(|root| root.access == Access::ReadWrite)
    }

    fn read(loader: &Loader, is_granted: bool) -> Result<(Self, Vec<Problem>), ConfigError> {
        let (mut launcher, named_start) = loader.launcher()?;
        let store = Store::read(&launcher.state_dir)?;
        let home = launcher.home.canonicalize().unwrap_or_else(|_| launcher.home.clone());
        if let Some(named) = named_start {
            launcher.start_dir = discover::follow(&named, &launcher)?;
        }
        let start = &launcher.start_dir;

        let mut findings = Findings::default();
        let mut ignored = Vec::new();
        let problems = if loader.no_project { &mut ignored } else { &mut findings.problems };
        let mut projects = discover::projects(start, &home, problems);
        let (mut held_back_from, mut origin) = (None, Origin::BuiltIn);
        let mut outer_project = None;
        let workspace = match &loader.workspace {
            WorkspaceChoice::None => None,
            WorkspaceChoice::Nearest => {
                let choice = discover::choose_workspace(start, &projects, &store, is_granted);
                held_back_from = choice.held_back_from;
                let outermost = projects.first().map(|project| &project.folder);
                outer_project = outermost.filter(|it| **it != choice.workspace).cloned();
                Some(choice.workspace)
            }
            WorkspaceChoice::Folder(named) => {
                origin = Origin::Flag("--workspace");
                let folder = discover::follow(&absolute(named, start, &launcher.home), &launcher)?;
                if !start.starts_with(&folder) {
                    // Its own rules hold too, wherever the command starts.
                    let mut more = discover::projects(&folder, &home, problems);
                    more.retain(|project| !start.starts_with(&project.folder));
                    projects.append(&mut more);
                }
                Some(folder)
            }
        };
        workspace
            .iter()
            .try_for_each(|workspace| discover::require_fit_workspace(workspace, &home))?;

        let anchors = anchors(workspace.as_ref().unwrap_or(start), &projects, &store);
        // A skipped file still sets the policy of later runs, and may link into the workspace.
        let (global, mut skipped) = match loader.no_global {
            true => (Vec::new(), discover::global_files(&launcher.home, &mut Vec::new())),
            false => (discover::global_files(&launcher.home, &mut findings.problems), Vec::new()),
        };
        let given = loader.config_files.iter().map(|file| absolute(file, start, &launcher.home));
        let given: Vec<_> = given.collect();
        let mut read = |files: &[PathBuf], anchors: &[PathBuf]| -> Vec<Tier> {
            files
                .iter()
                .filter_map(|file| Tier::read(file, anchors, &launcher, &mut findings))
                .collect()
        };
        let global = read(&global, &anchors);
        let (mut project, mut workspace_has_config) = (Vec::new(), false);
        for Project { folder, mut files, .. } in projects {
            workspace_has_config |=
                !loader.no_project && !files.is_empty() && Some(&folder) == workspace.as_ref();
            // A file that the user names is the user's own word, and is read once, as that.
            files.retain(|file| !given.contains(file));
            match loader.no_project {
                true => skipped.append(&mut files),
                false => project.extend(read(&files, &[folder])),
            }
        }
        let mut given = read(&given, &anchors);
        given.extend(loader.texts.iter().filter_map(|text| {
            Tier::from_text(
                "the embedder's YAML".as_ref(),
                text,
                &anchors,
                &launcher,
                &mut findings,
            )
        }));
        let flags = loader.flags.validate(&launcher, &mut findings.problems);

        let workspace = workspace
            .map(|path| Sourced::new(Workspace { path, read_only: loader.read_only }, origin));
        let Findings { problems, warnings } = findings;
        let sources = Self {
            launcher,
            store,
            global,
            project,
            given,
            flags,
            workspace,
            held_back_from,
            outer_project,
            draft_limit: None,
            is_granted,
            workspace_has_config,
            skipped,
            warnings,
        };
        Ok((sources, problems))
    }

    /// The global tiers, these project tiers and, if `whole`, the `--config` files.
    pub(super) fn stack<'a>(
        &'a self,
        project: impl IntoIterator<Item = &'a Tier>,
        whole: bool,
    ) -> Stack<'a> {
        let given = if whole { &self.given[..] } else { &[] };
        Stack(self.global.iter().chain(project).chain(given).collect())
    }

    /// The policy of such a stack, with the flags if `whole`. It is fit only to be compared.
    pub(super) fn merge<'a>(
        &'a self,
        project: impl IntoIterator<Item = &'a Tier>,
        whole: bool,
    ) -> Policy {
        let mut policy = Policy::default();
        policy.files.workspace.clone_from(&self.workspace);
        let no_flags = Flags::default();
        self.stack(project, whole).merge(
            policy,
            if whole { &self.flags } else { &no_flags },
            &self.launcher,
        )
    }

    /// A workspace is writable also inside a read-only root, so a marker planted in a project's
    /// read-only part would open it. There the workspace keeps that limit, and one on drafts,
    /// until the user names it.
    fn keep_outer_limits(&mut self) {
        let Some((outer, workspace)) = self.outer_project.as_ref().zip(self.workspace.as_ref())
        else {
            return;
        };
        let Workspace { path, read_only: false } = &workspace.value else { return };
        let is_own = |tier: &&Tier| discover::project_of(&tier.path) == path;
        if self.project.iter().filter(is_own).any(|tier| self.is_approved(tier)) {
            return;
        }
        let is_between = |root: &Sourced<Root>| {
            let place = root.value.place();
            path.parent().is_some_and(|it| it.starts_with(place))
                && place.parent().is_some_and(|it| it.starts_with(outer))
        };
        // Each count of tiers, since a planted file could drop the root and seem only to narrow.
        let around = self.project.iter().take_while(|tier| !is_own(tier)).count();
        let stacks = (0..=around).map(|count| self.merge(&self.project[..count], true));
        let roots: Vec<_> = stacks.flat_map(|it| it.files.roots).filter(is_between).collect();
        let read_only = roots.iter().find(|root| root.value.access == Access::ReadOnly);
        let strictest = roots.iter().min_by_key(|root| root.value.draft);
        self.draft_limit = strictest.filter(|it| it.value.draft < DraftMode::default()).map(|it| {
            let access = read_only.map_or(Access::ReadWrite, |root| root.value.access);
            let root =
                Root { path: path.clone(), access, draft: it.value.draft, ..Root::default() };
            Sourced::new(root, it.origin.clone())
        });
        let Some(root) = read_only else { return };
        self.warnings.push(format!(
            "the workspace {} is read-only, since it lies in the read-only root {} ({}); \
             to write there, name it with --workspace",
            path.display(),
            root.value.path.display(),
            root.origin
        ));
        self.workspace.iter_mut().for_each(|workspace| workspace.value.read_only = true);
    }

    /// Adds to the merged policy of all tiers what a jail needs beside rules.
    pub(super) fn complete(self, mut policy: Policy, dotenv: bool) -> Policy {
        let tiers = || self.global.iter().chain(&self.project).chain(&self.given);
        policy.sources = tiers().filter_map(Tier::file).cloned().collect();
        // The plan looks hardest at the first ones.
        let mut earlier = self.store.files;
        let at_hand = [&policy.sources[..], &self.skipped].concat();
        at_hand.iter().for_each(|file| _ = earlier.remove(file));
        policy.files.config_files = at_hand.into_iter().chain(earlier.into_keys()).collect();
        policy.files.roots.extend(self.draft_limit);
        policy.files.workspace_has_config = self.workspace_has_config;
        let workspace = self.workspace.map(|workspace| workspace.value.path);
        if let Some((workspace, larger)) = workspace.as_ref().zip(self.held_back_from) {
            policy.warnings.push(format!(
                "the workspace is {}, since a jail could have changed which folder looks like the \
                 project; to make it {}, run: vis-jail trust",
                workspace.display(),
                larger.display()
            ));
        }
        policy.environment.dotenv_folder =
            workspace.filter(|_| dotenv && self.workspace_has_config);
        policy.warnings.splice(..0, self.warnings);
        policy.launcher = self.launcher;
        policy
    }

    /// Records what this run uses, and writes nothing when all of it is known.
    pub(super) fn remember(&mut self, policy: &Policy) -> Result<(), ConfigError> {
        let used = || self.project.iter().chain(&self.given).filter_map(Tier::file);
        let workspace = self.workspace.as_ref();
        let picked = workspace
            .filter(|workspace| workspace.origin == Origin::BuiltIn && !self.is_granted)
            .map(|w| &w.value.path);
        // A command could write a deleted file again, with the very content that was approved.
        let roots = policy.files.roots.iter().map(|root| root.value.place());
        let reach: Vec<_> = policy.workspace().into_iter().chain(roots).collect();
        let lapsed = |file: &Path| {
            reach.iter().any(|root| file.starts_with(root))
                && !used().any(|used| used == file)
                && is_gone(file)
        };
        let lapsed: Vec<_> = self.store.files.keys().filter(|file| lapsed(file)).cloned().collect();

        let plain = self.new_plain_folders(policy);

        let known = used().all(|file| self.store.files.contains_key(file))
            && picked.is_none_or(|picked| self.store.workspaces.contains(picked));
        if known && lapsed.is_empty() && plain.is_empty() {
            return Ok(());
        }
        self.store = Store::update(&self.launcher.state_dir, |store| {
            used().for_each(|file| store.protect(file));
            lapsed.iter().for_each(|file| _ = store.files.remove(file));
            store.workspaces.extend(picked.cloned());
            store.plain_folders.extend(plain);
            store.clone()
        })?;
        Ok(())
    }

    /// The folders that this jail could turn into projects, and that are not on record yet.
    fn new_plain_folders(&self, policy: &Policy) -> Vec<PathBuf> {
        let is_new = |folder: &&PathBuf| !self.store.plain_folders.contains(*folder);
        let roots = policy.files.roots.iter().filter(|root| root.value.access == Access::ReadWrite);
        let workspace = self.workspace.iter().map(|workspace| &workspace.value);
        let workspace =
            workspace.filter(|workspace| !workspace.read_only && !self.workspace_has_config);
        let writable =
            workspace.map(|workspace| &workspace.path).chain(roots.map(|root| &root.value.path));
        // A `.git` in the home directory makes no project of it.
        let is_plain = |folder: &&PathBuf| {
            self.launcher.home.starts_with(folder) || !discover::has_marker(folder)
        };
        let plain = writable.filter(is_new).filter(is_plain);
        let plain = plain.filter_map(|folder| discover::real_folder(folder).ok());
        plain.filter(|folder| is_new(&folder)).collect()
    }
}

/// Groups problems by file, in the order of their lines.
pub(super) fn invalid(mut problems: Vec<Problem>) -> ConfigError {
    problems.sort_by(|a, b| {
        (&a.file, a.line.unwrap_or(u32::MAX)).cmp(&(&b.file, b.line.unwrap_or(u32::MAX)))
    });
    problems.dedup();
    ConfigError::Invalid(problems)
}

/// Where the relative paths of a file outside any project start: the workspace, last. Denies also
/// start from each project around it, or a planted `sub/.git` would move them off their targets.
fn anchors(workspace: &Path, projects: &[Project], store: &Store) -> Vec<PathBuf> {
    let counts = |folder: &&Path| {
        *folder == workspace
            || store.workspaces.contains(*folder)
            || projects.iter().any(|project| project.folder == *folder)
    };
    let mut anchors: Vec<_> = workspace.ancestors().filter(counts).map(Path::to_owned).collect();
    anchors.reverse();
    anchors
}
