//! The one test of whether a policy allows more than another.

use super::{Limits, Policy, Sourced, summary};

impl Policy {
    /// Plain words for each thing that this policy allows, or reads from the host, beyond `base`.
    /// If there is none, `base` allows everything that this policy does.
    pub fn widenings(&self, base: &Self) -> Vec<Sourced<String>> {
        let mut found = self.jail_widenings(base);
        found.extend(self.environment.host_reads_beyond(&base.environment));
        found
    }

    /// The part that a ceiling covers: what the `workspace` and `jail` blocks decide.
    pub(crate) fn jail_widenings(&self, base: &Self) -> Vec<Sourced<String>> {
        if !base.confines() {
            return Vec::new();
        }
        let mut found = Vec::new();
        if let Some(Sourced { value: false, origin }) = &self.enabled {
            found.push(Sourced::new("running commands with no jail at all".into(), origin.clone()));
        }
        let Sourced { value: inherit, origin } = &self.environment.inherit;
        if *inherit && !base.environment.inherit.value {
            let words = "passing all your variables to the command, secrets too";
            found.push(Sourced::new(words.into(), origin.clone()));
        }
        found.extend(self.files.widenings(&base.files));
        let new = |ours: &&Sourced<String>| {
            base.profile_grants.iter().all(|theirs| theirs.value != ours.value)
        };
        found.extend(self.profile_grants.iter().filter(new).cloned());
        found.extend(self.network.widenings(&base.network));
        found.extend(self.limits.widenings(&base.limits));
        found
    }
}

impl Limits {
    fn widenings(&self, base: &Self) -> impl Iterator<Item = Sourced<String>> {
        [
            raised("timeout", &self.timeout, &base.timeout, summary::time),
            raised("memory", &self.memory, &base.memory, summary::size),
            raised("processes", &self.processes, &base.processes, u64::to_string),
            raised("open_files", &self.open_files, &base.open_files, u64::to_string),
            raised("file_size", &self.file_size, &base.file_size, summary::size),
        ]
        .into_iter()
        .flatten()
    }
}

fn raised<T: Ord>(
    name: &str,
    ours: &Option<Sourced<T>>,
    theirs: &Option<Sourced<T>>,
    show: fn(&T) -> String,
) -> Option<Sourced<String>> {
    let theirs = theirs.as_ref()?;
    let (change, origin) = match ours {
        Some(ours) if ours.value <= theirs.value => return None,
        Some(ours) => (format!("to {}", show(&ours.value)), &ours.origin),
        None => ("altogether".into(), &theirs.origin),
    };
    let words = format!("lifting the {name} limit of {} {change}", show(&theirs.value));
    Some(Sourced::new(words, origin.clone()))
}
