//! A profile as its YAML writes it. The build script includes this file too.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Data about one toolchain.
///
/// A path starts with `/`, `~/` or `$VARIABLE`, and may have a wildcard in its last name. Of
/// alternatives set apart by `|`, the first whose variable is set counts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Profile {
    /// What it gives, for the approval prompt.
    pub summary: Option<String>,
    /// It applies when one of these is on `PATH`. With none, it applies when it is named.
    pub programs: Vec<String>,
    /// A project that has one of these uses the toolchain.
    pub project_files: Vec<String>,
    /// The folder above a `PATH` entry is readable whole if it holds one of these.
    pub installs: Vec<String>,
    /// Paths inside such a folder, as `{install}/...`, that stay hidden: a folder always, and a
    /// file if it holds a credential.
    pub hide: Vec<String>,
    pub read: Vec<String>,
    /// Files that the jail gets a copy of, owned by the user. Private keys are left out.
    pub copy: Vec<String>,
    pub sockets: Vec<String>,
    pub devices: Vec<String>,
    pub pass: Vec<String>,
    /// Passed with any credentials taken out of their URLs.
    pub registry_variables: Vec<String>,
    /// Pointed into the private home, if the launcher has them set.
    pub redirect: BTreeMap<String, String>,
    /// Like `redirect`, but always set.
    pub set: BTreeMap<String, String>,
    /// Settings files that the jail is given in its home, and their text.
    pub files: BTreeMap<String, String>,
    pub hosts: Vec<String>,
    pub settings: Vec<Settings>,
}

/// A settings file of which only some keys carry over.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// The first that has any of the keys counts.
    pub from: Vec<String>,
    /// Files that `variable` takes the place of. Their keys come first. `{install}` is the folder
    /// above the `bin` that has the profile's first program.
    pub defaults: Vec<String>,
    pub format: Format,
    pub keep: Vec<String>,
    /// Where in the home directory the tool looks for it.
    pub to: Option<String>,
    /// The variable that tells the tool where it is.
    pub variable: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    /// `key = value` lines under `[section]` lines: INI and npmrc.
    #[default]
    Ini,
    Toml,
    Yaml,
    Xml,
}
