//! Cargo's settings in the folders above a project, the home among them.
//!
//! Where what is not granted still shows, cargo finds them and stops if it cannot read them.

use std::path::PathBuf;

use super::Plan;
use super::profiles::toml_settings::{MOST_INCLUDES, includes};
use crate::host::{hostile, resolve};

/// A file with one of these may hold a credential, by itself or in a URL.
const SIGNS_OF_A_SECRET: [&str; 8] =
    ["token", "secret", "password", "key", "env", "auth", "@", "?"];

impl Plan {
    /// Those that are not denied, and that plainly hold no secret.
    pub(crate) fn harmless_cargo_settings(&self) -> Vec<PathBuf> {
        let folders = self.start_dir.ancestors().skip(1).map(|folder| folder.join(".cargo"));
        let files = folders
            .filter(|it| it.is_dir())
            .flat_map(|it| [it.join("config.toml"), it.join("config")]);
        // Outside the home's own folder, a link may have come with a repository.
        let own = resolve::follow(&self.sources.home).real.join(".cargo");
        let read_if_harmless = |file: &PathBuf| {
            let trail = resolve::follow(file);
            let is_usable = (trail.real == *file || file.starts_with(&own))
                && trail.is_file()
                && self.ground.planted_link(&trail).is_none()
                && trail.stops().all(|stop| self.rules.restriction(stop, false).is_none());
            let content = is_usable.then(|| hostile::read(&trail.real).ok())??;
            let text = String::from_utf8_lossy(&content).into_owned();
            let lower = text.to_lowercase();
            (!SIGNS_OF_A_SECRET.iter().any(|sign| lower.contains(sign)))
                .then_some((trail.real, text))
        };
        let (mut files, mut harmless) = (files.collect::<Vec<_>>(), Vec::new());
        let most = files.len() + MOST_INCLUDES;
        while let Some(file) = files.pop().filter(|_| harmless.len() < most) {
            let Some((real, text)) = read_if_harmless(&file) else { continue };
            // Only the user's own settings can make another file readable.
            if file.starts_with(&own) && self.ground.over(&real).is_none() {
                files.extend(includes(&file, &text));
            }
            harmless.push(real);
        }
        harmless
    }
}
