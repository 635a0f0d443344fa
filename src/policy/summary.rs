//! A policy as a flat list for people and programs. It holds no variable's value.

use std::collections::BTreeSet;
use std::fmt::{Display, Write};
use std::time::Duration;

use super::environment::names_a_secret;
use super::files::{DraftMode, Root};
use super::{Origin, Policy, Sourced};

/// One value of the effective policy. A key that holds a list has one for each item.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// The dotted key, as in a config file.
    pub key: String,
    /// The value, in words.
    pub value: String,
    /// Remarks that change nothing in a jail.
    pub note: Option<String>,
    /// Where it was written.
    pub origin: Origin,
}

#[derive(Default)]
struct Settings(Vec<Setting>);

impl Settings {
    fn one(&mut self, key: &str, value: impl Display, origin: &Origin) {
        self.0.push(Setting {
            key: key.into(),
            value: value.to_string(),
            note: None,
            origin: origin.clone(),
        });
    }

    fn shown<'a, T: 'a>(
        &mut self,
        key: &str,
        items: impl IntoIterator<Item = &'a Sourced<T>>,
        show: impl Fn(&T) -> String,
    ) {
        items.into_iter().for_each(|item| self.one(key, show(&item.value), &item.origin));
    }

    fn each<'a, T: Display + 'a>(
        &mut self,
        key: &str,
        items: impl IntoIterator<Item = &'a Sourced<T>>,
    ) {
        self.shown(key, items, T::to_string);
    }
}

impl Policy {
    /// Everything that the policy says, and where each part came from.
    pub fn settings(&self) -> Vec<Setting> {
        let mut all = Settings::default();
        let enabled = self.enabled.as_ref().map_or(&Origin::BuiltIn, |enabled| &enabled.origin);
        all.one("jail.enabled", self.confines(), enabled);
        self.list_files(&mut all);
        self.list_network(&mut all);

        all.shown("jail.limits.timeout", &self.limits.timeout, time);
        all.shown("jail.limits.memory", &self.limits.memory, size);
        all.each("jail.limits.processes", &self.limits.processes);
        all.each("jail.limits.open_files", &self.limits.open_files);
        all.shown("jail.limits.file_size", &self.limits.file_size, size);

        let mode = |inherit: &bool| if *inherit { "inherit" } else { "declared" }.to_owned();
        all.shown("jail.environment", [&self.environment.inherit], mode);
        if let Some(folder) = &self.environment.dotenv_folder {
            all.one("dotenv", folder.join(".env{,.local}").display(), &Origin::BuiltIn);
        }
        for (name, declared) in &self.environment.declared {
            all.each(&format!("environment.{name}"), [declared]);
        }
        let expanded = self.environment.expanded.iter().map(|name| &*name.value);
        for name in expanded.filter(|name| names_a_secret(name)).collect::<BTreeSet<_>>() {
            let texts =
                all.0.iter_mut().flat_map(|each| each.note.iter_mut().chain([&mut each.value]));
            texts.for_each(|text| self.launcher.conceal(name, text));
        }
        all.0
    }

    /// A digest of the settings' keys and values, wherever they were written.
    pub fn hash(&self) -> String {
        let mut text = String::new();
        for Setting { key, value, .. } in self.settings() {
            let _ = write!(text, "{key}\0{value}\0");
        }
        sha256(text.as_bytes())
    }

    fn list_files(&self, all: &mut Settings) {
        let files = &self.files;
        let path = |path: &std::path::PathBuf| path.display().to_string();
        match &files.workspace {
            Some(Sourced { value, origin }) => {
                all.one(
                    "workspace",
                    format_args!("{} ({})", value.path.display(), value.access()),
                    origin,
                );
            }
            None => all.one("workspace", "none", &Origin::Flag("--workspace")),
        }
        all.each("home", &files.home_name);
        all.each("jail.profiles", &files.profiles);
        all.each("jail.keychain", [&files.keychain]);
        all.each("jail.mach_services.allow", &files.mach_services);
        all.each("jail.deny_exec", &files.deny_exec);
        for Sourced { value: root, origin } in &files.roots {
            let (key, origin) = ("jail.filesystem.allow".into(), origin.clone());
            all.0.push(Setting { key, value: grant(root), note: remarks(root), origin });
        }
        for (key, lists) in [
            ("jail.filesystem.deny_read", &files.deny_read),
            ("jail.filesystem.deny_write", &files.deny_write),
        ] {
            // A list that is anchored in several projects reads the same each time.
            let mut lists: Vec<_> = lists.iter().collect();
            lists.dedup_by_key(|list| list.first().map(|first| &first.origin));
            all.each(key, lists.into_iter().flatten());
        }
        all.shown("jail.filesystem.deny_read_from", &files.deny_read_from, path);
        all.each("jail.filesystem.unprotect", &files.unprotect);
        all.shown("jail.filesystem.sockets", &files.sockets, path);
        all.shown("jail.filesystem.devices", &files.devices, path);
    }

    fn list_network(&self, all: &mut Settings) {
        let (network, allowed) = (&self.network, "jail.network.allowed_domains");
        match network.allowed_domains.as_deref() {
            None => all.one(allowed, "(every public host)", &Origin::BuiltIn),
            Some([]) => all.one(allowed, "(no host)", &self.allowlist_origin),
            Some(hosts) => all.each(allowed, hosts),
        }
        all.each("jail.network.denied_domains", &network.denied_domains);
        all.each("jail.network.exclude_domains", &network.exclude_domains);
        all.each("jail.network.allow_private", &network.allow_private);
        all.each("jail.network.inbound_ports", &network.inbound_ports);
        all.each("jail.network.host_ports", &network.host_ports);
        all.each("jail.network.rules", &network.rules);
    }
}

fn grant(root: &Root) -> String {
    let optional = if root.optional { ", optional" } else { "" };
    let draft = if root.draft == DraftMode::default() {
        String::new()
    } else {
        format!(", draft: {}", root.draft)
    };
    format!("{} ({}{optional}{draft})", root.path.display(), root.access)
}

fn remarks(root: &Root) -> Option<String> {
    let remarks = [
        root.id.as_ref().map(|id| format!("id: {id}")),
        root.description.clone(),
        root.search.map(|search| format!("search: {search}")),
        root.python_name.as_ref().map(|name| format!("python_name: {name}")),
    ];
    remarks.into_iter().flatten().reduce(|all, next| format!("{all}; {next}"))
}

pub(super) fn time(duration: &Duration) -> String {
    humantime::format_duration(*duration).to_string()
}

/// In the largest unit that holds it exactly.
pub(super) fn size(bytes: &u64) -> String {
    let units = [
        ("TiB", 1 << 40),
        ("GiB", 1 << 30),
        ("GB", 1_000_000_000),
        ("MiB", 1 << 20),
        ("MB", 1_000_000),
        ("KiB", 1 << 10),
    ];
    let (unit, scale) =
        units.into_iter().find(|(_, scale)| bytes.is_multiple_of(*scale)).unwrap_or(("B", 1));
    format!("{}{unit}", bytes / scale)
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().fold(String::with_capacity(64), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}
