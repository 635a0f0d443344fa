//! One config file as it was written: every key, its type and its meaning.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::reader::{FromYaml, Grant, Limiting, Reader, block};
use super::values::{Anchored, Count, HostPath, Identifier, Inherit, Os, Port, Profile, Size};
use super::variables::Variables;
use super::yaml::{Node, Value};
use crate::policy::Sourced;
use crate::policy::files::{Access, DraftMode, PathPattern, Program};
use crate::policy::network::{self, HostPattern, Method, RequestPattern, Rule};

/// Vis's other top-level keys, which are accepted and not read.
#[rustfmt::skip]
pub(super) const VIS_KEYS: &[&str] = &[
    "agent_name", "agent_name_locked", "db_spec", "default_model", "default_provider", "extensions",
    "fallback_model", "fallback_provider", "gateway", "grep", "machine_name", "machine_order", "mcp",
    "message_queue", "providers", "python", "removed_providers", "router", "search",
    "system_prompt", "titling", "toggles", "tools", "tui_settings", "vision_memory",
];

pub(super) type Setting<T> = Option<Sourced<T>>;
pub(super) type Grants<T> = Vec<Grant<Sourced<T>>>;
pub(super) type Allowlist = Limiting<Grant<Sourced<HostPattern>>>;
pub(super) type Denies<T> = Option<Vec<Sourced<Anchored<T>>>>;

block! {
    struct Document ignores VIS_KEYS {
        /// The folders of the host that a jail can be given.
        workspace: WorkspaceBlock,
        /// What a jailed command may do.
        jail: JailBlock,
        /// The variables that a jailed command gets, each from one source.
        environment: Variables,
    }

    struct WorkspaceBlock {
        /// The catalog. An entry is granted once `jail.filesystem.allow` lists its id.
        filesystem: Option<Catalog>,
    }

    struct CatalogEntry requires ["id", "path"] {
        /// The name that `jail.filesystem.allow` uses.
        id: Option<String>,
        /// Absolute, or starting with ~/.
        path: Option<Grant<HostPath>>,
        /// What the command may do there. The default is read-write.
        access: Option<Access>,
        /// What it holds, for people.
        description: Option<Grant<String>>,
        /// Whether Vis searches it.
        search: Option<bool>,
        /// Its name in Vis's Python.
        python_name: Option<Identifier>,
        /// What a draft may do with it. The default is copy-and-apply.
        draft: Option<DraftMode>,
        /// Skip it quietly when the path is missing.
        optional: Option<bool>,
        /// Grant it only where all of this holds.
        when: When,
    }

    struct When {
        /// One system or a list. linux covers wsl.
        os: Option<OneOrMore<Os>>,
        /// A path that must exist, and that no jail can write.
        exists: Option<Grant<HostPath>>,
    }

    struct JailBlock {
        /// false runs commands unconfined. true in the global config is a ceiling for projects.
        enabled: Setting<bool>,
        /// Which of your variables pass: only the basic ones (declared), or nearly all (inherit).
        environment: Setting<Inherit>,
        /// Let the command reach the keychain.
        keychain: Setting<bool>,
        /// Mach services on macOS, and the older spelling of keychain.
        mach_services: MachServices,
        /// Programs that cannot be run, by name or path. A guard rail, not containment.
        deny_exec: Denies<Program>,
        /// Toolchains whose registries join the allowlist, and the ssh and gpu grants.
        profiles: Option<Vec<Sourced<Profile>>>,
        /// Resource limits.
        limits: LimitsBlock,
        /// What may be read and written.
        filesystem: FilesystemBlock,
        /// What may be reached.
        network: NetworkBlock,
    }

    struct MachServices {
        /// The older spelling of `jail.keychain`.
        keychain: Setting<bool>,
        /// Further services that the command may look up.
        allow: Option<Grants<String>>,
    }

    struct LimitsBlock {
        /// How long one command may run, such as 10m.
        timeout: Setting<Duration>,
        /// Memory of the whole jail, such as 4GiB.
        memory: Setting<Size>,
        /// Processes in the whole jail.
        processes: Setting<Count>,
        /// Open descriptors in one process.
        open_files: Setting<Count>,
        /// The size of one file, such as 10GiB.
        file_size: Setting<Size>,
    }

    struct FilesystemBlock {
        /// The ids of the catalog entries to grant.
        allow: Option<Vec<Sourced<String>>>,
        /// Patterns that can be neither read nor written. ! excepts from this list only.
        deny_read: Denies<PathPattern>,
        /// Patterns that cannot be written. ! excepts from this list only.
        deny_write: Denies<PathPattern>,
        /// Files in gitignore syntax that list more to deny.
        deny_read_from: Denies<PathBuf>,
        /// Built-in protections to lift, such as .git/config.
        unprotect: Option<Grants<PathPattern>>,
        /// Unix sockets of the host that the command may connect to.
        sockets: Option<Grants<PathBuf>>,
        /// Devices beyond null, zero, full, random, urandom and terminals.
        devices: Option<Grants<HostPath>>,
    }

    struct NetworkBlock {
        /// The only hosts that may be reached. With no list, every public host may.
        allowed_domains: Sourced<Allowlist>,
        /// Hosts that are refused.
        denied_domains: Option<Vec<Sourced<HostPattern>>>,
        /// Hosts whose TLS is never decrypted.
        exclude_domains: Option<Grants<HostPattern>>,
        /// Whether hosts may have private addresses, or a list of those that may.
        allow_private: Option<PrivateHosts>,
        /// Ports of the jail that the host's loopback reaches.
        inbound_ports: Option<Grants<Port>>,
        /// Ports of the host's loopback that the jail reaches.
        host_ports: Option<Grants<Port>>,
        /// Limits on the methods, paths and ports of hosts that are otherwise allowed.
        rules: Option<Vec<Sourced<Rule>>>,
    }

    struct RuleBlock requires ["host"] {
        /// The hosts that the rule is about. The most specific rule wins.
        host: Option<HostPattern>,
        /// read-only (GET, HEAD and OPTIONS), full or none.
        access: Option<network::Access>,
        /// Methods that are permitted beside those of access.
        methods: Limiting<Method>,
        /// Requests that are permitted beside those.
        allow: Limiting<RequestPattern>,
        /// The only ports that may be reached.
        ports: Limiting<Port>,
    }

    struct RequestBlock requires ["method"] {
        /// An HTTP method, or * for all.
        method: Option<Method>,
        /// * stays in one segment, and ** crosses them.
        path: Option<String>,
    }
}

/// The JSON Schema of a config file, made from the types that read one.
pub fn schema() -> String {
    let mut schema = Document::schema();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "vis-jail configuration".into();
    format!("{schema:#}\n")
}

pub(super) struct Catalog(pub Vec<Sourced<CatalogEntry>>);

impl CatalogEntry {
    pub(super) fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }
}

impl FromYaml for Catalog {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let entries = Vec::<Sourced<CatalogEntry>>::read(node, reader);
        // Looked for in the nodes, so that a bad entry does not hide a repeated id.
        let Value::List(items) = &node.value else { return None };
        let mut lines = HashMap::new();
        let mut unique = true;
        for (index, item) in items.iter().enumerate() {
            let Value::Map(keys) = &item.value else { continue };
            let id = keys.iter().find(|entry| entry.key == "id").map(|entry| &entry.node);
            if let Some(Node { line, value: Value::Text(id) }) = id
                && let Some(first) = lines.insert(id, *line)
            {
                let message = format!("this id is already used on line {first}");
                reader.under(format_args!("[{index}].id"), |r| r.refuse::<()>(*line, message));
                unique = false;
            }
        }
        entries.filter(|_| unique).map(Self)
    }

    fn schema() -> Json {
        Vec::<CatalogEntry>::schema()
    }
}

pub(super) struct OneOrMore<T>(pub Vec<T>);

impl<T: FromYaml> FromYaml for OneOrMore<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        match node.value {
            Value::List(_) => Vec::read(node, reader).map(Self),
            _ => T::read(node, reader).map(|one| Self(vec![one])),
        }
    }

    fn schema() -> Json {
        json!({"anyOf": [T::schema(), Vec::<T>::schema()]})
    }
}

pub(super) struct PrivateHosts(pub Grants<HostPattern>);

impl FromYaml for PrivateHosts {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        if let Value::List(_) = node.value {
            return Vec::read(node, reader).map(Self);
        }
        let Grant(all) = Grant::<bool>::read(node, reader)?;
        let any = || Sourced::new(HostPattern::any(), reader.origin(node.line));
        Some(Self(vec![Grant((all == Some(true)).then(any))]))
    }

    fn schema() -> Json {
        json!({"anyOf": [bool::schema(), Vec::<HostPattern>::schema()]})
    }
}

impl FromYaml for Rule {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let RuleBlock { host, access, methods, allow, ports } = RuleBlock::read(node, reader)?;
        let ports = ports.0.map(|ports| ports.iter().map(|port| port.0).collect());
        Some(Self { access, methods: methods.0, allow: allow.0, ports, ..Self::new(host?) })
    }

    fn schema() -> Json {
        RuleBlock::schema()
    }
}

impl FromYaml for RequestPattern {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let RequestBlock { method, path } = RequestBlock::read(node, reader)?;
        Self::new(method?, path.as_deref()).map_or_else(|why| reader.refuse(node.line, why), Some)
    }

    fn schema() -> Json {
        RequestBlock::schema()
    }
}
