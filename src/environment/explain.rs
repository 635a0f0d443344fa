//! Says whether a command would get a variable, and why. It runs no helper and shows no value.

use std::ffi::OsStr;

use super::{Cache, Resolver, helper};
use crate::Error;
use crate::events::Observer;
use crate::plan::Plan;
use crate::policy::environment::{
    Class, Declaration, is_proxy_setting, proxy_variables, require_settable,
};
use crate::policy::{Origin, Policy, Sourced};

/// Whether a command would get a variable.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VariableVerdict {
    /// Whether it would.
    pub passes: bool,
    /// The deciding rule.
    pub reason: String,
    /// Where that was written.
    pub origin: Origin,
    /// The narrowest flag and the narrowest config line that would let it pass, if any would.
    pub fixes: Vec<String>,
}

/// Decides for one name, by the steps that build a command's variables.
pub fn explain(policy: &Policy, name: &str) -> Result<VariableVerdict, Error> {
    let (cache, observer) = (&Cache::default(), &Observer::default());
    let plan = policy.confines().then(|| Plan::new(policy, observer)).transpose()?;
    let resolver = Resolver { policy, plan: plan.as_ref(), cache, observer };
    if let Err(why) = require_settable(name) {
        return Ok(verdict(false, why, &Origin::BuiltIn));
    }
    if policy.confines() && is_set_by_the_jail(name) {
        return Ok(verdict(true, "the jail sets it, whatever else does", &Origin::BuiltIn));
    }
    Ok(match policy.environment.declared.get(name) {
        Some(declared) => resolver.explain_declared(declared),
        None => resolver.explain_undeclared(name),
    })
}

fn is_set_by_the_jail(name: &str) -> bool {
    name == "VIS_JAIL" || proxy_variables(String::new()).any(|(ours, _)| ours == name)
}

fn verdict(passes: bool, reason: impl Into<String>, origin: &Origin) -> VariableVerdict {
    VariableVerdict { passes, reason: reason.into(), origin: origin.clone(), fixes: Vec::new() }
}

impl Resolver<'_> {
    fn explain_declared(
        &self,
        Sourced { value: declared, origin }: &Sourced<Declaration>,
    ) -> VariableVerdict {
        let by_helper = helper::command_line(&declared.source).is_some();
        if !by_helper && self.value(declared).is_none() {
            let reason = format!(
                "it is declared from {declared}, which is unset or blank, and it never falls back"
            );
            return verdict(false, reason, origin);
        }
        let stand_in = if declared.only_for.is_some() && self.plan.is_some() {
            "; the command sees a stand-in"
        } else {
            ""
        };
        let unasked = if by_helper { ", if that gives a value" } else { "" };
        verdict(true, format!("it is set from {declared}{unasked}{stand_in}"), origin)
    }

    fn explain_undeclared(&self, name: &str) -> VariableVerdict {
        let (rules, confined) = (&self.policy.environment, self.plan.is_some());
        let passes = self.undeclared().contains_key(OsStr::new(name));
        let dotenv = rules.dotenv_folder.as_ref().map(|folder| self.dotenv(folder));
        let loaded = dotenv.iter().flat_map(|files| files.loaded(rules, confined));
        if let Some((_, assigned)) = loaded.filter(|(assigned, _)| *assigned == name).last() {
            let reason =
                if passes { "a dotenv file sets it" } else { "a dotenv file leaves it blank" };
            return verdict(passes, reason, &assigned.origin);
        }
        if passes && self.plan.is_some_and(|plan| plan.variables.iter().any(|(set, _)| set == name))
        {
            return verdict(
                true,
                "a toolchain's profile or the private home needs it",
                &Origin::BuiltIn,
            );
        }
        let (built_in, mode) = (&Origin::BuiltIn, &rules.inherit.origin);
        if let Some(withheld) =
            dotenv.as_ref().and_then(|files| files.declared(name)).filter(|_| !passes)
        {
            let reason =
                "its dotenv file is denied to the jail, or it is the source of an only_for entry";
            let fixes = vec![format!("environment: {{{name}: {{dotenv: {name}}}}}")];
            return VariableVerdict { fixes, ..verdict(false, reason, &withheld.origin) };
        }
        let allowed = rules.inherits(name.as_bytes(), confined);
        let (reason, origin) = match Class::of(name.as_bytes()) {
            _ if allowed && !passes => {
                return verdict(false, "it would pass, but you have not set it", built_in);
            }
            Class::Basic if allowed => {
                ("it is one of the basic variables, which always pass", built_in)
            }
            _ if allowed && !confined => (
                "the jail is off",
                self.policy.enabled.as_ref().map_or(built_in, |off| &off.origin),
            ),
            _ if allowed => ("jail.environment is inherit", mode),
            Class::NeverInherited => {
                ("it loads code into an interpreter, so it passes only when declared", built_in)
            }
            _ if !rules.admits(name.as_bytes()) => {
                ("it is the source of an only_for entry, so it stays outside", built_in)
            }
            _ if is_proxy_setting(name.as_bytes()) => {
                ("your own proxy settings stay outside", built_in)
            }
            _ => ("nothing declares it, and jail.environment is declared", mode),
        };
        let fixes = [format!("--env {name}"), format!("environment: {{{name}: {{env: {name}}}}}")];
        VariableVerdict {
            fixes: if passes { Vec::new() } else { fixes.into() },
            ..verdict(passes, reason, origin)
        }
    }
}
