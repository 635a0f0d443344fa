//! Cargo's settings in the folders above a project, the home among them.
//!
//! Where what is not granted still shows, cargo finds them and stops if it cannot read them.

use std::path::PathBuf;

use super::Plan;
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
        let trails = files.filter_map(|file| {
            Some(resolve::follow(&file)).filter(|it| it.real == file || file.starts_with(&own))
        });
        let trails = trails.filter(|trail| {
            trail.is_file()
                && self.ground.planted_link(trail).is_none()
                && trail.stops().all(|stop| self.rules.restriction(stop, false).is_none())
        });
        let is_harmless = |path: &PathBuf| {
            hostile::read(path).is_ok_and(|content| {
                let text = String::from_utf8_lossy(&content).to_lowercase();
                !SIGNS_OF_A_SECRET.iter().any(|sign| text.contains(sign))
            })
        };
        trails.map(|trail| trail.real).filter(is_harmless).collect()
    }
}
