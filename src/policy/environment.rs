//! Which variables a command gets, and where their values come from.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use super::Sourced;
use super::network::HostPattern;

/// Passed from the launcher even when the mode is `declared`. A `*` ends a prefix.
#[rustfmt::skip]
const BASIC: &[&str] = &[
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_*", "TERM", "TERMINFO",
    "COLORTERM", "NO_COLOR", "CI", "TZ", "TMPDIR", "PWD", "HOSTNAME",
];
/// These make a loader, a shell or libc run or read something else.
#[rustfmt::skip]
const REFUSED: &[&str] = &[
    "LD_*", "DYLD_*", "PERL*", "BASH_FUNC_*", "BASH_ENV", "ENV", "SHELLOPTS", "BASHOPTS", "IFS",
    "GCONV_PATH", "LOCPATH", "NLSPATH", "HOSTALIASES", "RESOLV_HOST_CONF",
];
/// These load code into an interpreter, but projects have honest uses for them.
#[rustfmt::skip]
const NEVER_INHERITED: &[&str] = &[
    "NODE_OPTIONS", "JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS", "JDK_JAVA_OPTIONS", "PYTHONSTARTUP",
    "RUBYOPT",
];
const SECRET_ENDINGS: &[&str] =
    &["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS"];

/// Names and values, as a process has them.
pub(crate) type Variables = Vec<(OsString, OsString)>;

/// Sets a variable, in place of any earlier one of its name.
pub(crate) fn set_variable(variables: &mut Variables, name: &str, value: impl Into<OsString>) {
    variables.retain(|(earlier, _)| earlier != name);
    variables.push((name.into(), value.into()));
}

/// `all_proxy` is left out: httpx and others fail on a SOCKS URL, and an HTTP one adds nothing.
pub(crate) fn proxy_variables(url: String) -> impl Iterator<Item = (OsString, OsString)> {
    let local = "localhost,127.0.0.1,::1,0.0.0.0,::,127.0.0.0/8".to_owned();
    [("http_proxy", url.clone()), ("https_proxy", url), ("no_proxy", local)]
        .into_iter()
        .flat_map(|(name, value)| [(name.to_uppercase(), value.clone()), (name.into(), value)])
        .chain([("NODE_USE_ENV_PROXY".into(), "1".into())])
        .map(|(name, value)| (name.into(), value.into()))
}

/// A secret that only the proxy holds, and the hosts that it may be sent to.
#[derive(Clone)]
pub(crate) struct Credential {
    pub name: String,
    pub secret: String,
    pub hosts: Vec<HostPattern>,
}

/// How a variable is treated, going by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Basic,
    Ordinary,
    NeverInherited,
    Refused,
}

impl Class {
    pub(crate) fn of(name: &[u8]) -> Self {
        let matches = |pattern: &&str| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix.as_bytes()),
            None => name == pattern.as_bytes(),
        };
        [(BASIC, Self::Basic), (REFUSED, Self::Refused), (NEVER_INHERITED, Self::NeverInherited)]
            .into_iter()
            .find(|(patterns, _)| patterns.iter().any(matches))
            .map_or(Self::Ordinary, |(_, class)| class)
    }
}

pub(crate) fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Whether any source may give a variable this name.
pub(crate) fn require_settable(name: &str) -> Result<(), &'static str> {
    if !is_name(name) {
        Err("a variable's name has only letters, digits and _, and starts with no digit")
    } else if Class::of(name.as_bytes()) == Class::Refused {
        Err("this variable changes how programs load, so it is refused from every source")
    } else {
        Ok(())
    }
}

/// The launcher's proxy is of no use inside, and its URL may hold a password.
pub(crate) fn is_proxy_setting(name: &[u8]) -> bool {
    name.to_ascii_lowercase().ends_with(b"_proxy")
}

pub(crate) fn names_a_secret(name: &str) -> bool {
    let ending = name.rsplit('_').next().unwrap_or(name);
    SECRET_ENDINGS.iter().any(|secret| secret.eq_ignore_ascii_case(ending))
}

/// Where a variable's value comes from. A blank value leaves the variable unset.
#[derive(Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Source {
    /// This value.
    Literal(OsString),
    /// The launcher's variable of this name.
    Env(String),
    /// This name in the project's `.env` or `.env.local`.
    Dotenv(String),
    /// The trimmed output of this program and its arguments, run on the host with no shell.
    Command(Vec<String>),
    /// An item of the user's keychain.
    Keychain {
        /// The item's service name.
        item: String,
        /// The account, where the service has several.
        account: Option<String>,
    },
}

impl fmt::Display for Source {
    /// Says where the value comes from, and never what it is.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(_) => f.write_str("a literal value"),
            Self::Env(name) => write!(f, "your variable {name}"),
            Self::Dotenv(name) => write!(f, "{name} in the dotenv files"),
            Self::Command(words) => write!(f, "the host command {words:?}"),
            Self::Keychain { item, account: None } => write!(f, "your keychain item {item:?}"),
            Self::Keychain { item, account: Some(account) } => {
                write!(f, "your keychain item {item:?} of account {account:?}")
            }
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One entry of the `environment` block.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Declaration {
    pub source: Source,
    /// The source in words, as it was written: what `${NAME}` filled in may be a secret.
    pub described: String,
    /// The hosts that get the real value, while the command sees a stand-in.
    pub only_for: Option<Vec<HostPattern>>,
    /// The project whose dotenv files a `Dotenv` source reads.
    pub project: Option<PathBuf>,
}

impl Declaration {
    pub(crate) fn new(source: Source, project: Option<PathBuf>) -> Self {
        Self { described: source.to_string(), source, only_for: None, project }
    }

    /// Whether this gives the command nothing from the host that `base` kept from it.
    fn is_within(&self, base: Option<&Self>) -> bool {
        let literal = matches!(self.source, Source::Literal(_));
        let Some(base) = base else { return literal };
        let same = self.source == base.source
            && (self.project == base.project || !matches!(self.source, Source::Dotenv(_)));
        match (&self.only_for, &base.only_for) {
            (_, None) => same || literal,
            (Some(hosts), Some(allowed)) => same && hosts.iter().all(|host| allowed.contains(host)),
            // Even a literal: the entry that it replaces also kept its own source out of the jail.
            (None, Some(_)) => false,
        }
    }
}

impl fmt::Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.described)?;
        let Some(hosts) = &self.only_for else { return Ok(()) };
        let hosts: Vec<String> = hosts.iter().map(ToString::to_string).collect();
        write!(f, ", only for {}", hosts.join(", "))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct EnvironmentPolicy {
    /// Whether the launcher's ordinary variables pass.
    pub inherit: Sourced<bool>,
    pub declared: BTreeMap<String, Sourced<Declaration>>,
    /// The folder whose dotenv files are loaded whole.
    pub dotenv_folder: Option<PathBuf>,
    /// The launcher's variables that config files read through `${NAME}`.
    pub expanded: Vec<Sourced<String>>,
}

impl EnvironmentPolicy {
    /// Whether the launcher's own variable of this name passes, if nothing else sets it.
    pub(crate) fn inherits(&self, name: &[u8], confined: bool) -> bool {
        match Class::of(name) {
            Class::NeverInherited | Class::Refused => false,
            _ if !confined => true,
            Class::Basic => self.admits(name),
            Class::Ordinary => self.inherit.value && !is_proxy_setting(name) && self.admits(name),
        }
    }

    /// Whether a variable that no entry declares may be in a jail at all.
    pub(crate) fn admits(&self, name: &[u8]) -> bool {
        Class::of(name) != Class::Refused
            && !self.guards(|source| matches!(source, Source::Env(from) if from.as_bytes() == name))
    }

    /// Whether an `only_for` credential comes from such a source, which must then stay outside.
    pub(crate) fn guards(&self, is_source: impl Fn(&Source) -> bool) -> bool {
        let mut declared = self.declared.values().map(|declared| &declared.value);
        declared.any(|declared| declared.only_for.is_some() && is_source(&declared.source))
    }

    /// What this reads from the host, or lets out, that `base` does not.
    pub(crate) fn host_reads_beyond(&self, base: &Self) -> Vec<Sourced<String>> {
        let declared = self.declared.iter().filter_map(|(name, Sourced { value, origin })| {
            let before = base.declared.get(name).map(|before| &before.value);
            let words = || match before {
                Some(before) if before.only_for.is_some() => {
                    format!("sets {name} from {value}, in place of {before}")
                }
                _ => format!("sets {name} from {value}"),
            };
            (!value.is_within(before)).then(|| Sourced::new(words(), origin.clone()))
        });
        // Even a name that the base reads too: there its value may never reach the command.
        let known: std::collections::HashSet<_> =
            base.expanded.iter().map(|each| (&each.value, &each.origin)).collect();
        let expanded =
            self.expanded.iter().filter(|new| !known.contains(&(&new.value, &new.origin)));
        let expanded = expanded.map(|Sourced { value, origin }| {
            Sourced::new(format!("reads your variable ${{{value}}}"), origin.clone())
        });
        // An entry also keeps lower sources of its name out, and the source of a credential.
        let lost = base.declared.iter().filter(|(name, _)| !self.declared.contains_key(*name));
        let lost = lost.map(|(name, entry)| {
            Sourced::new(format!("dropping the entry for {name}"), entry.origin.clone())
        });
        declared.chain(expanded).chain(lost).collect()
    }
}
