//! Finds, validates, merges and approves config files. This is the only place that knows their YAML.
//!
//! `discover` finds the files. `yaml`, `reader` and `document` turn each into a `tier`. `merge`
//! folds tiers and `flags` into a [`Policy`](crate::policy::Policy), and `trust` compares such
//! policies to see whether a project widens anything.

mod condition;
mod discover;
mod document;
mod error;
mod flags;
mod hints;
mod loader;
mod merge;
mod reader;
mod sources;
mod store;
#[cfg(test)]
mod stored_format;
mod tier;
mod trust;
mod values;
mod variables;
#[cfg(test)]
mod widening_property;
mod yaml;

pub use document::schema;
pub use error::{ConfigError, Problem};
pub use flags::parse_variable;
pub use loader::{Checked, Loader};
pub use trust::Review;
pub use values::parse_duration;
