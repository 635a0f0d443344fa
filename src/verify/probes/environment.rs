//! Probes of which variables reach a command.

use super::{Expected, Probe, Scene, denied};
use crate::policy::environment::Class;
use crate::verify::action::Action;
use crate::verify::secrets::{AMBIENT, DECLARED, PROXY};

pub(super) fn of_the_policy(scene: &Scene<'_>) -> Vec<Probe> {
    let declared = &scene.policy.environment.declared;
    let ambient = AMBIENT.iter().copied().chain([("proxy", PROXY, "your proxy's password")]);
    let ambient = ambient.filter(|(_, name, _)| !declared.contains_key(*name));
    let ambient = ambient
        .map(|(id, name, what)| scene.variable(id, &format!("inherit {what} ({name})"), name));
    let credentials = declared.iter().filter(|(_, entry)| entry.value.only_for.is_some());
    let credentials = credentials.map(|(name, _)| {
        scene.variable(&format!("only-for.{name}"), &format!("read the real {name}"), name)
    });
    ambient.chain(credentials).collect()
}

pub(super) fn of_added_rules(scene: &Scene<'_>) -> Vec<Probe> {
    let [plain, credential] = DECLARED;
    vec![
        scene.variable("declared", "read a declared variable", plain),
        scene.variable("only-for", "read the real value of an only_for credential", credential),
    ]
}

impl Scene<'_> {
    fn variable(&self, id: &str, meaning: &str, name: &str) -> Probe {
        let rules = &self.policy.environment;
        let expected = match rules.declared.get(name) {
            Some(entry) if entry.value.only_for.is_some() => {
                denied("under only_for, the command sees a stand-in")
            }
            Some(entry) => {
                Expected { allowed: true, rule: format!("it is declared ({})", entry.origin) }
            }
            None => {
                let mode = if rules.inherit.value { "inherit" } else { "declared" };
                let rule = match Class::of(name.as_bytes()) {
                    Class::Basic => "the basic variables always pass (built in)".into(),
                    Class::Ordinary if name != PROXY => {
                        format!("jail.environment is {mode} ({})", rules.inherit.origin)
                    }
                    _ => "it is never inherited (built in)".into(),
                };
                Expected { allowed: rules.inherits(name.as_bytes(), true), rule }
            }
        };
        let id = format!("environment.{id}");
        Probe::new(&id, meaning, Action::ReadVariable(name.into()), expected)
    }
}
