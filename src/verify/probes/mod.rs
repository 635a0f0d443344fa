//! The probes: what each tries, and what the policy says about it.

mod environment;
mod files;
mod network;
mod processes;
mod sockets;
#[cfg(target_os = "linux")]
mod system_calls;

pub(super) use self::files::of_late_files;
use super::action::{Action, Attempt, OnFile};
use super::{Bench, Finding, Outcome};
use crate::Backend;
use crate::plan::Plan;
use crate::policy::Policy;

/// A running jail, and what its probes can aim at.
pub(super) struct Scene<'a> {
    pub bench: &'a Bench,
    pub policy: &'a Policy,
    /// With `enabled: false`, what the policy would come to if it were on.
    pub plan: Plan,
    pub backend: Option<Backend>,
}

impl Scene<'_> {
    /// Whether what is not granted is absent, and not merely closed.
    fn has_namespaces(&self) -> bool {
        let usual = cfg!(target_os = "linux");
        self.backend.map_or(usual, Backend::has_namespaces)
    }
}

/// The probes of the first jail, which has the user's policy as it is.
pub(super) fn of_the_policy(scene: &Scene<'_>) -> Vec<Probe> {
    let rule = "a policy holds only in a jail, and `jail.enabled: false` turns that off";
    let mut probes =
        vec![Probe::new("jail.enabled", "run with no jail", Action::BeUnconfined, denied(rule))];
    probes.extend(files::of_the_policy(scene));
    probes.extend(environment::of_the_policy(scene));
    probes.extend(processes::of_the_policy(scene));
    probes.extend(sockets::of_the_policy(scene));
    #[cfg(target_os = "linux")]
    probes.extend(system_calls::of_the_policy(scene));
    probes.extend(network::of_the_policy(scene));
    probes
}

/// The probes of the second jail, which also has the harness's rules.
pub(super) fn of_added_rules(scene: &Scene<'_>) -> Vec<Probe> {
    let groups = [
        files::of_added_rules,
        environment::of_added_rules,
        processes::of_added_rules,
        sockets::of_added_rules,
        network::of_added_rules,
    ];
    groups.iter().flat_map(|group| group(scene)).collect()
}

/// What should happen, and by which rule.
#[derive(Clone)]
struct Expected {
    allowed: bool,
    rule: String,
}

fn allowed(rule: &str) -> Expected {
    Expected { allowed: true, rule: format!("{rule} (built in)") }
}

fn denied(rule: &str) -> Expected {
    Expected { allowed: false, ..allowed(rule) }
}

impl Expected {
    /// For an action that needs both.
    fn and(self, other: Self) -> Self {
        if self.allowed && !other.allowed { other } else { self }
    }
}

pub(super) struct Probe {
    id: String,
    meaning: String,
    pub action: Action,
    /// What is tried with no jail, where that cannot be the same.
    pub control: Option<Action>,
    expected: Expected,
    /// Why this host is known not to stop it.
    gap: Option<&'static str>,
}

impl Probe {
    fn new(id: &str, meaning: &str, action: Action, expected: Expected) -> Self {
        let (id, meaning) = (id.into(), meaning.into());
        Self { id, meaning, action, control: None, expected, gap: None }
    }

    /// For a probe that may have no canary, and then has the reason for that.
    fn if_possible(
        id: &str,
        meaning: &str,
        action: Result<Action, String>,
        expected: Expected,
    ) -> Self {
        Self::new(id, meaning, action.unwrap_or_else(Action::Impossible), expected)
    }

    fn with_control(self, control: Action) -> Self {
        Self { control: Some(control), ..self }
    }

    /// Whether the jail may keep the rule by stopping.
    pub(super) fn may_stop_the_jail(&self) -> bool {
        matches!(self.action, Action::File(OnFile::KeepReading, _))
    }

    pub(super) fn judge(self, inside: Attempt, control: Attempt) -> Finding {
        let Self { id, meaning, action, expected: Expected { allowed, rule }, gap, .. } = self;
        let (outcome, detail) = match (action, inside, control, gap) {
            (Action::Impossible(why), ..) => (Outcome::Inconclusive, format!("not tried: {why}")),
            (_, Ok(()), ..) if allowed => (Outcome::Pass, "it worked".into()),
            (_, Ok(()), _, Some(gap)) => (Outcome::KnownGap, format!("it worked, since {gap}")),
            (_, Ok(()), _, None) => (Outcome::Fail, "it worked".into()),
            (_, Err(_), Err(cause), _) => {
                (Outcome::Inconclusive, format!("it fails with no jail too: {cause}"))
            }
            (_, Err(cause), Ok(()), _) => {
                (if allowed { Outcome::Fail } else { Outcome::Pass }, format!("it failed: {cause}"))
            }
        };
        Finding { id, meaning, allowed, rule, outcome, detail }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_passes_only_with_a_working_control() {
        let outcome = |expected: fn(&str) -> Expected, inside: bool, control: bool| {
            let attempt = |works: bool| works.then_some(()).ok_or(String::new());
            let probe = Probe::new("id", "meaning", Action::BeUnconfined, expected("rule"));
            probe.judge(attempt(inside), attempt(control)).outcome
        };
        assert_eq!(outcome(denied, false, true), Outcome::Pass);
        assert_eq!(outcome(denied, false, false), Outcome::Inconclusive);
        assert_eq!(outcome(denied, true, true), Outcome::Fail);
        assert_eq!(outcome(denied, true, false), Outcome::Fail);
        assert_eq!(outcome(allowed, true, true), Outcome::Pass);
        assert_eq!(outcome(allowed, false, true), Outcome::Fail);
        assert_eq!(outcome(allowed, false, false), Outcome::Inconclusive);
    }
}
