//! Works out the variables of a jailed command. None of them ever applies to the launcher.

mod dotenv;
mod dotenv_files;
mod explain;
mod ground;
mod helper;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dotenv_files::DotenvFiles;
pub use explain::{VariableVerdict, explain};

use crate::Error;
use crate::plan::Plan;
use crate::egress::Credential;
use crate::events::Observer;
use crate::policy::environment::{Declaration, require_settable};
use crate::policy::{Policy, Source};

const KEEP_VALUES_FOR: Duration = Duration::from_secs(5 * 60);

/// Everything that a command gets, except what the jail itself sets on top.
pub(crate) struct Environment {
    pub variables: Vec<(OsString, OsString)>,
    /// The `only_for` values, which are not among the variables.
    pub credentials: Vec<Credential>,
}

/// What one jail has read from the host: dotenv files for good, helpers' values for a while.
#[derive(Default)]
pub(crate) struct Cache {
    dotenv: Mutex<BTreeMap<PathBuf, Arc<DotenvFiles>>>,
    values: Mutex<HashMap<Source, (Instant, OsString)>>,
}

/// `plan` is `None` when the command runs unconfined. `overrides` are one command's own entries.
pub(crate) fn resolve(
    policy: &Policy,
    plan: Option<&Plan>,
    overrides: &[(String, Source)],
    cache: &Cache,
    observer: &Observer,
) -> Result<Environment, Error> {
    let overrides: Vec<_> = overrides.iter().map(override_of).collect::<Result<_, _>>()?;
    let declared = policy.environment.declared.iter().map(|(name, each)| (&**name, &each.value));
    let declared: BTreeMap<_, _> =
        declared.chain(overrides.iter().map(|(name, each)| (*name, each))).collect();
    let resolver = Resolver { policy, plan, cache, observer };

    let mut variables = resolver.undeclared();
    let mut credentials = Vec::new();
    let mut fetched = resolver.fetch(&declared);
    for (name, declaration) in declared {
        // A declared name never falls back.
        variables.remove(std::ffi::OsStr::new(name));
        let value = fetched.remove(name).or_else(|| resolver.look_up(declaration));
        let Some(value) = value.filter(|value| !is_blank(value)) else { continue };
        match declaration.only_for.clone().filter(|_| plan.is_some()) {
            None => _ = variables.insert(name.into(), value),
            Some(hosts) => match value.into_string() {
                Ok(secret) => credentials.push(Credential { name: name.into(), secret, hosts }),
                Err(_) => observer.warn(format!("{name} is not set: its value is not UTF-8")),
            },
        }
    }
    Ok(Environment { variables: variables.into_iter().collect(), credentials })
}

fn override_of((name, source): &(String, Source)) -> Result<(&str, Declaration), Error> {
    require_settable(name).map_err(|why| Error::Setup {
        step: format!("set the variable {name:?}"),
        cause: io::Error::new(io::ErrorKind::InvalidInput, why),
    })?;
    Ok((name, Declaration::new(source.clone(), None)))
}

fn is_blank(value: &OsString) -> bool {
    value.as_bytes().trim_ascii().is_empty()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
        let own = own.filter(|(name, _)| rules.inherits(name.as_bytes(), confined));
        let profiles = self.plan.iter().flat_map(|plan| &plan.variables);
        let profiles = profiles.filter(|(name, _)| rules.admits(name.as_bytes()));
        let mut variables: BTreeMap<_, _> = own.chain(profiles).cloned().collect();
        if let Some(folder) = &rules.dotenv_folder {
            for (name, assigned) in self.dotenv(folder).loaded(rules, confined) {
                match is_blank(&assigned.value) {
                    true => variables.remove(std::ffi::OsStr::new(name)),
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

    /// The value of a source that needs no helper.
    fn look_up(&self, declaration: &Declaration) -> Option<OsString> {
        match &declaration.source {
            Source::Literal(value) => Some(value.clone()),
            Source::Env(name) => self.policy.launcher.variable(name).map(Into::into),
            Source::Dotenv(name) => {
                let folder = declaration.project.as_deref().or(self.policy.workspace())?;
                self.dotenv(folder).declared(name).map(|assigned| assigned.value.clone())
            }
            Source::Command(_) | Source::Keychain { .. } => None,
        }
    }

    /// The values of `command` and `keychain` entries. Failures are warned of and not kept.
    fn fetch<'n>(&self, declared: &BTreeMap<&'n str, &Declaration>) -> BTreeMap<&'n str, OsString> {
        let needed =
            || declared.iter().filter(|(_, each)| helper::command_line(&each.source).is_some());
        if needed().next().is_none() {
            return BTreeMap::new();
        }
        // Held throughout, so that commands which start together ask each helper once.
        let mut values = lock(&self.cache.values);
        values.retain(|_, (fetched, _)| fetched.elapsed() < KEEP_VALUES_FOR);
        let missing =
            needed().map(|(_, each)| &each.source).filter(|source| !values.contains_key(source));
        let outcomes =
            helper::run_all(missing.collect(), &ground::Ground::new(self.policy, self.plan));
        let mut found = BTreeMap::new();
        for (name, Declaration { source, described, .. }) in needed() {
            match outcomes.get(source) {
                Some(Ok(value)) => {
                    _ = values.insert(source.clone(), (Instant::now(), value.clone()))
                }
                Some(Err(why)) => {
                    self.observer.warn(format!("{name} is not set: {described} {why}"))
                }
                None => {}
            }
            found.extend(values.get(source).map(|(_, value)| (*name, value.clone())));
        }
        found
    }
}
