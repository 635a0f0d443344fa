//! Puts canaries in place of the user's secrets, so that no helper runs and no real value is read.

use std::ffi::OsString;

use super::ORIGIN;
use super::action::CANARY;
use crate::policy::environment::{Declaration, is_proxy_setting};
use crate::policy::network::HostPattern;
use crate::policy::{Policy, Source, Sourced};

/// Variables of the launcher, each with its probe's id and what it stands for.
pub(super) const AMBIENT: &[(&str, &str, &str)] = &[
    ("token", "VIS_JAIL_CANARY_TOKEN", "an undeclared token"),
    ("locale", "LC_VIS_JAIL_CANARY", "a locale setting"),
    ("loader", "LD_VIS_JAIL_CANARY", "a setting of the loader"),
    ("shell-startup", "BASH_ENV", "a file for every shell to run"),
    ("shell-function", "BASH_FUNC_vis_jail_canary%%", "an exported shell function"),
    ("perl", "PERL5OPT", "Perl's options"),
    ("node", "NODE_OPTIONS", "Node's options"),
    ("python", "PYTHONSTARTUP", "a file for Python to run"),
];
/// Its URL has a canary for a password.
pub(super) const PROXY: &str = "ftp_proxy";
/// Added to the second jail: one plain entry, and one with `only_for`.
pub(super) const DECLARED: [&str; 2] = ["VIS_JAIL_CANARY_DECLARED", "VIS_JAIL_CANARY_ONLY_FOR"];

/// Gives the variables of a process that no jail would keep them from.
pub(super) fn replace_with_canaries(policy: &mut Policy) -> Vec<(OsString, OsString)> {
    let mut names: Vec<&str> = AMBIENT.iter().map(|(_, name, _)| *name).chain(DECLARED).collect();
    policy.environment.dotenv_folder = None;
    for (name, Sourced { value: declared, .. }) in &mut policy.environment.declared {
        if declared.only_for.is_some() || !is_plain(&declared.source) {
            declared.source = Source::Literal(CANARY.into());
            names.push(name);
        }
    }
    let mut canaries: Vec<(OsString, OsString)> =
        names.iter().map(|name| (name.into(), CANARY.into())).collect();
    canaries.push((PROXY.into(), format!("http://user:{CANARY}@localhost").into()));

    // With no proxy of the launcher's, a probe cannot be passed on to another machine.
    let variables = &mut policy.launcher.variables;
    variables.retain(|(name, _)| {
        !is_proxy_setting(name.as_encoded_bytes()) && canaries.iter().all(|(it, _)| it != name)
    });
    variables.extend(canaries.iter().cloned());
    canaries
}

/// Whether using it reads nothing that the launcher does not hold already.
fn is_plain(source: &Source) -> bool {
    matches!(source, Source::Literal(_) | Source::Env(_))
}

pub(super) fn add_rules(policy: &mut Policy) {
    let hosts = HostPattern::parse("credential.vis-jail.invalid").into_iter().collect();
    for (name, only_for) in DECLARED.into_iter().zip([None, Some(hosts)]) {
        let entry = Declaration { only_for, ..Declaration::new(Source::Env(name.into()), None) };
        policy.environment.declared.insert(name.into(), Sourced::new(entry, ORIGIN));
    }
}
