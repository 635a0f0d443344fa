//! The decision about one path, put into words.

use std::path::{Path, PathBuf};

use super::Plan;
use super::layout::DEVICES;
use crate::Error;
use crate::events::Observer;
use crate::host::resolve::{self, Trail};
use crate::policy::files::Access;
use crate::policy::files::denies::DenyRule;
use crate::policy::files::rules::{Basis, Cause, Supply};
use crate::policy::{Origin, Policy};
use crate::text::shell_word;

/// What every backend supplies by itself, besides [`DEVICES`].
const OWN_DEVICES: [&str; 3] = ["/dev/ptmx", "/dev/pts", "/dev/shm"];

/// Something that a command may do to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Open a file for reading, or list a folder.
    Read,
    /// Change or create it.
    Write,
    /// Run it. A bare name is looked up on `PATH`.
    Exec,
}

/// Whether the jail allows an action. The file's own permissions apply on top.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// Whether it is allowed.
    pub allowed: bool,
    /// The path that was judged, with links followed.
    pub path: PathBuf,
    /// The deciding rule and where it was written, in one line.
    pub reason: String,
    /// For a refusal, the narrowest change that would allow it, if there is one.
    pub fix: Option<String>,
}

/// Judges one action as a jail started now would. It changes nothing on the host.
pub fn why(policy: &Policy, action: Action, path: &Path) -> Result<Verdict, Error> {
    let plan = Plan::new(policy, &Observer::default())?;
    let verdict = plan.verdict(action, path);
    #[cfg(target_os = "linux")]
    if action == Action::Read
        && !verdict.allowed
        && plan.harmless_cargo_settings().contains(&verdict.path)
    {
        let but = "the landlock backend alone lets it be read, as cargo's settings with no secret";
        return Ok(Verdict { reason: format!("{}; {but}", verdict.reason), ..verdict });
    }
    Ok(verdict)
}

impl Plan {
    /// A relative path is taken from the start directory.
    pub(crate) fn verdict(&self, action: Action, path: &Path) -> Verdict {
        let is_name = action == Action::Exec && path.components().count() == 1;
        if !is_name {
            return self.judge(action, &resolve::follow(&self.start_dir.join(path)));
        }
        // The jail's shell passes over what it cannot run, and tries the next folder.
        let found = self.search_path.iter().map(|folder| resolve::follow(&folder.join(path)));
        let verdicts = found.filter(Trail::is_file).map(|trail| self.judge(action, &trail));
        verdicts.min_by_key(|verdict| !verdict.allowed).unwrap_or_else(|| Verdict {
            allowed: false,
            path: path.into(),
            reason: "no folder on PATH has it".into(),
            fix: None,
        })
    }

    /// Whether the jail can read the host's file at this path, following links.
    pub(crate) fn can_read(&self, path: &Path) -> bool {
        let trail = resolve::follow(&self.start_dir.join(path));
        self.rules.granted(&trail.real).is_some() && self.judge(Action::Read, &trail).allowed
    }

    /// Whether this jail, or an earlier one, could create or replace what is at this path.
    pub(crate) fn can_write(&self, path: &Path) -> bool {
        self.ground.touches(&resolve::follow(&self.start_dir.join(path)))
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn is_on_path(&self, program: &str) -> bool {
        self.search_path.iter().any(|folder| folder.join(program).exists())
    }

    /// Why a program that the host has cannot be run in the jail.
    pub(crate) fn explain_missing(&self, program: impl AsRef<Path>) -> Option<String> {
        let verdict = self.verdict(Action::Exec, program.as_ref());
        let fix = verdict.fix.map(|fix| format!("\n  fix: {fix}")).unwrap_or_default();
        (!verdict.allowed && verdict.path.is_absolute() && verdict.path.is_file()).then(|| {
            format!("the host has {}, but {}{fix}", verdict.path.display(), verdict.reason)
        })
    }

    fn judge(&self, action: Action, trail: &Trail) -> Verdict {
        let path = &trail.real;
        let verdict = |allowed, reason, fix| Verdict { allowed, path: path.clone(), reason, fix };
        let own_device = DEVICES.iter().chain(&OWN_DEVICES).any(|own| path.starts_with(own));
        if own_device || path.starts_with("/proc") && action == Action::Read {
            return verdict(true, "the jail has its own (built in)".into(), None);
        }
        for link in trail.links.iter().filter(|link| !self.layout.links.contains(link)) {
            let ruling = self.rules.decide(&link.path, false);
            if ruling.access.is_none() {
                let (reason, fix) = self.refusal(&ruling.basis, action, &link.path);
                return verdict(false, reason, fix);
            }
        }
        let is_protected = action == Action::Write && self.guards.kept.contains_key(path);
        if !is_protected && self.layout.generated.iter().any(|file| &file.path == path) {
            return verdict(
                action == Action::Read,
                "the jail sees a read-only copy (built in)".into(),
                None,
            );
        }

        let needed = if action == Action::Write { Access::ReadWrite } else { Access::ReadOnly };
        let ruling = self.rules.decide(path, trail.is_folder());
        match ruling.basis {
            Basis::Grant(root, grant) if matches!(grant.what, Supply::Private(_)) => {
                let own = trail.kind.is_none() && action == Action::Write || path == root;
                let (label, root) = (grant.label.value, root.display());
                if own {
                    return verdict(
                        true,
                        format!("it is in {label}, in place of the host's {root}"),
                        None,
                    );
                }
                let reason = format!("it is not granted: at {root} the jail sees {label}");
                verdict(false, reason, self.refusal(&Basis::NotGranted, action, path).1)
            }
            _ if ruling.access >= Some(needed) => {
                let reason = self.rules.grant_over(path).map(|(root, grant)| {
                    let (label, access) = (&grant.label, ruling.access.unwrap_or(needed));
                    format!(
                        "it is {access} under {}, {} ({})",
                        root.display(),
                        label.value,
                        label.origin
                    )
                });
                verdict(true, reason.unwrap_or_default(), None)
            }
            basis => {
                let (reason, fix) = self.refusal(&basis, action, path);
                verdict(false, reason, fix)
            }
        }
    }

    pub(super) fn refusal(
        &self,
        basis: &Basis,
        action: Action,
        path: &Path,
    ) -> (String, Option<String>) {
        let flag = if action == Action::Write { "--rw" } else { "--ro" };
        let grant = self.can_be_granted(path).then(|| match path.starts_with("/dev") {
            true => format!("add {} to jail.filesystem.devices", path.display()),
            // Only making a file needs the folder that it would be in.
            false => {
                let needed = path.ancestors().find(|it| action != Action::Write || it.exists());
                format!("{flag} {}", shell_word(needed.unwrap_or(path)))
            }
        });
        let rules = &self.rules.denies.rules;
        let lift = |rule: &DenyRule| {
            Some(format!("remove or narrow that pattern ({})", rule.pattern.origin))
        };
        match basis {
            Basis::NotGranted => ("it is not granted".into(), grant),
            Basis::Grant(root, granted) => {
                let (label, origin) = (granted.label.value, &granted.label.origin);
                (format!("it is read-only under {}, {label} ({origin})", root.display()), grant)
            }
            Basis::Rule(rule) => (
                format!("it matches {}", cite(rule)),
                self.exception_for(rule, path).or(lift(rule)),
            ),
            Basis::Limit(limit) => match &limit.cause {
                Cause::Link { rule, link } => {
                    let rule = &rules[*rule];
                    (
                        format!(
                            "the link {} leads to it, and matches {}",
                            link.display(),
                            cite(rule)
                        ),
                        lift(rule),
                    )
                }
                Cause::Unsearchable { rule } => (
                    format!("its folder cannot be searched for {}", cite(&rules[*rule])),
                    Some("make the folder readable".into()),
                ),
                Cause::Protected { what, lifted_by } => (
                    format!("it is protected as {what} (built in)"),
                    lifted_by.as_ref().map(|path| {
                        format!("add \"{}\" to jail.filesystem.unprotect", self.as_pattern(path))
                    }),
                ),
                Cause::Other(words, origin) => (
                    format!("{words} ({origin})"),
                    (*origin != Origin::BuiltIn).then(|| format!("remove that entry ({origin})")),
                ),
            },
        }
    }

    /// An exception helps only if it is the path itself that matches, and not a folder above it.
    fn exception_for(&self, rule: &DenyRule, path: &Path) -> Option<String> {
        let denies = &self.rules.denies;
        let helps = rule.key != "deny_read_from"
            && denies.rule_for(path, true).is_some()
            && denies.rule_for(path.parent()?, true).is_none()
            && rule.pattern.value.fixed_prefix() != path;
        helps.then(|| format!("add \"!{}\" after it, in the same list", path.display()))
    }

    fn can_be_granted(&self, path: &Path) -> bool {
        let directly_in_vis = path.parent() == Some(&self.vis) && !path.is_dir();
        !(directly_in_vis
            || path.starts_with(self.vis.join("vis.mdb"))
            || path.starts_with("/proc"))
    }

    pub(super) fn as_pattern(&self, path: &Path) -> String {
        let relative =
            self.workspace.as_ref().and_then(|workspace| path.strip_prefix(workspace).ok());
        relative.unwrap_or(path).display().to_string()
    }
}

fn cite(rule: &DenyRule) -> String {
    format!("{} \"{}\" ({})", rule.key, rule.pattern.value, rule.pattern.origin)
}
