//! Works out the variables of a jailed command. None of them ever applies to the launcher.

mod dotenv;
mod dotenv_files;
mod explain;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod helper;
mod quarantine;

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dotenv_files::DotenvFiles;
pub use explain::{VariableVerdict, explain};
use quarantine::Quarantine;

use crate::Error;
use crate::events::Observer;
use crate::layer::Layer;
use crate::plan::Plan;
use crate::policy::environment::{Credential, Declaration, require_settable};
use crate::policy::{Policy, Source};
use crate::sync::lock;

const KEEP_VALUES_FOR: Duration = Duration::from_secs(5 * 60);
/// Long enough that one launch does not wait for a hanging helper twice.
const KEEP_FAILURES_FOR: Duration = Duration::from_secs(10);

/// This process's variables, for a program that is to run on the host. What names a place that a
/// jail could write is left out, as it is for a `command` entry.
pub fn for_host_programs(policy: &Policy) -> Vec<(OsString, OsString)> {
    Quarantine::new(policy, None).variables()
}

/// What one jail has read from the host: dotenv files for good, helpers' values for a while.
#[derive(Default)]
pub(crate) struct Cache {
    dotenv: Mutex<BTreeMap<PathBuf, Arc<DotenvFiles>>>,
    /// When each outcome expires, and the value, if there was one.
    values: Mutex<HashMap<Source, (Instant, Option<OsString>)>>,
}

/// The `only_for` values, which the proxy holds and no command sees.
pub(crate) fn credentials(
    policy: &Policy,
    plan: &Plan,
    cache: &Cache,
    observer: &Observer,
) -> Vec<Credential> {
    let resolver = Resolver { policy, plan: Some(plan), cache, observer };
    let declared = || policy.environment.declared.iter().map(|(name, each)| (&**name, &each.value));
    // The other entries' helpers too, so that all of them run side by side.
    resolver.ask_helpers(declared());
    let credential = |(name, declaration): (&str, &Declaration)| {
        let hosts = declaration.only_for.clone()?;
        let not_text = |_| observer.warn(format!("{name} is not set: its value is not UTF-8"));
        let secret = resolver.value(declaration)?.into_string().map_err(not_text).ok()?;
        Some(Credential { name: name.into(), secret, hosts })
    };
    declared().filter_map(credential).collect()
}

/// Everything that a command gets, except what the jail itself sets on top. `plan` is `None` when
/// the command runs unconfined, and `overrides` are its own entries.
pub(crate) fn variables(
    policy: &Policy,
    plan: Option<&Plan>,
    overrides: &[(String, Source)],
    cache: &Cache,
    observer: &Observer,
) -> Result<BTreeMap<OsString, OsString>, Error> {
    // A named jail gets them from another process.
    check_overrides(overrides)?;
    let overrides: Vec<_> = overrides
        .iter()
        .map(|(name, source)| (&**name, Declaration::new(source.clone(), None)))
        .collect();
    let declared = policy.environment.declared.iter().map(|(name, each)| (&**name, &each.value));
    let mut declared: BTreeMap<_, _> =
        declared.chain(overrides.iter().map(|(name, each)| (*name, each))).collect();
    let resolver = Resolver { policy, plan, cache, observer };

    let mut variables = resolver.undeclared();
    // A declared name never falls back.
    declared.keys().for_each(|name| _ = variables.remove(OsStr::new(name)));
    declared.retain(|_, declaration| plan.is_none() || declaration.only_for.is_none());
    resolver.ask_helpers(declared.iter().map(|(name, each)| (*name, *each)));
    let value = |(name, declaration): (&str, _)| Some((name.into(), resolver.value(declaration)?));
    variables.extend(declared.into_iter().filter_map(value));
    Ok(variables)
}

/// Whether a command may be given these entries of its own.
pub(crate) fn check_overrides(overrides: &[(String, Source)]) -> Result<(), Error> {
    overrides.iter().try_for_each(|(name, _)| {
        require_settable(name).map_err(|reason| Error::Variable { name: name.clone(), reason })
    })
}

fn is_blank(value: &OsString) -> bool {
    value.as_bytes().trim_ascii().is_empty()
}

struct Resolver<'a> {
    policy: &'a Policy,
    plan: Option<&'a Plan>,
    cache: &'a Cache,
    observer: &'a Observer,
}

impl Resolver<'_> {
    /// The launcher's own, then the profiles', then the dotenv files'.
    fn undeclared(&self) -> BTreeMap<OsString, OsString> {
        let (rules, confined) = (&self.policy.environment, self.plan.is_some());
        let own = self.policy.launcher.variables.iter();
        let own = own.filter(|(name, _)| {
            rules.inherits(name.as_bytes(), confined) || Layer::EnvironmentFilter.is_missing()
        });
        let profiles = self.plan.iter().flat_map(|plan| &plan.variables);
        let profiles = profiles.filter(|(name, _)| rules.admits(name.as_bytes()));
        let mut variables: BTreeMap<_, _> = own.chain(profiles).cloned().collect();
        if let Some(folder) = &rules.dotenv_folder {
            for (name, assigned) in self.dotenv(folder).loaded(rules, confined) {
                match is_blank(&assigned.value) {
                    true => variables.remove(OsStr::new(name)),
                    false => variables.insert(name.into(), assigned.value.clone()),
                };
            }
        }
        variables
    }

    fn dotenv(&self, folder: &Path) -> Arc<DotenvFiles> {
        let read = || Arc::new(DotenvFiles::read(folder, self.plan, self.observer));
        lock(&self.cache.dotenv).entry(folder.into()).or_insert_with(read).clone()
    }

    /// The entry's value, unless it is blank. A helper has one only after `ask_helpers`.
    fn value(&self, declaration: &Declaration) -> Option<OsString> {
        let value = match &declaration.source {
            Source::Literal(value) => value.clone(),
            Source::Env(name) => self.policy.launcher.variable(name)?.into(),
            Source::Dotenv(name) => {
                let folder = declaration.project.as_deref().or(self.policy.workspace())?;
                self.dotenv(folder).declared(name)?.value.clone()
            }
            helper => lock(&self.cache.values).get(helper)?.1.clone()?,
        };
        (!is_blank(&value)).then_some(value)
    }

    /// Runs the helpers whose outcome is not in the cache, or has expired.
    fn ask_helpers<'d>(&self, declared: impl Iterator<Item = (&'d str, &'d Declaration)>) {
        // Held throughout, so that commands which start together ask each helper once.
        let mut values = lock(&self.cache.values);
        let is_due =
            |source| values.get(source).is_none_or(|(expiry, _)| *expiry <= Instant::now());
        let due = declared.filter(|(_, each)| {
            helper::command_line(&each.source).is_some() && is_due(&each.source)
        });
        let due: Vec<_> = due.collect();
        if due.is_empty() {
            return;
        }
        let sources = due.iter().map(|(_, each)| &each.source).collect();
        let outcomes = helper::run_all(sources, &Quarantine::new(self.policy, self.plan));
        for (&source, outcome) in &outcomes {
            let keep = if outcome.is_ok() { KEEP_VALUES_FOR } else { KEEP_FAILURES_FOR };
            values.insert(source.clone(), (Instant::now() + keep, outcome.clone().ok()));
        }
        drop(values);
        for (name, Declaration { source, described, .. }) in due {
            if let Some(Err(why)) = outcomes.get(source) {
                self.observer.warn(format!("{name} is not set: {described} {why}"));
            }
        }
    }
}
