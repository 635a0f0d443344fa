//! The single values that config files hold, and their spellings.

use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::hints;
use super::reader::{FromYaml, Reader};
use super::yaml::Node;
use crate::host::resolve::follow;
use crate::plan::profiles;
use crate::policy::Launcher;
use crate::policy::environment::is_name;
use crate::policy::files::{Access, DraftMode, PathPattern, Program};
use crate::policy::network::{self, HostPattern, Method};

macro_rules! scalars {
    ($($type:ty, $expected:literal, $schema:expr, $parse:expr;)*) => {$(
        impl FromYaml for $type {
            fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
                reader.scalar(node, $expected, $parse)
            }

            fn schema() -> Json {
                $schema
            }
        }
    )*};
}

scalars! {
    String, "text", json!({"type": ["string", "number", "boolean"]}), |text, _| Ok(text.into());
    bool, "true or false", or_expanded(json!({"type": "boolean"})), |text, _| switch(text);
    Port, "a port", or_expanded(json!({"type": "integer", "minimum": 1, "maximum": 65535})),
        |text, _| Port::parse(text);
    Count, "a number", or_expanded(json!({"type": "integer", "minimum": 1})),
        |text, _| Count::parse(text);
    Size, "a size such as 4GiB", json!({"type": ["string", "integer"]}), |text, _| Size::parse(text);
    Duration, "a time such as 10m", json!({"type": ["string", "number"]}), |text, _| parse_duration(text);

    Access, "read-only or read-write", one_of(ACCESS), |text, _| choose(text, ACCESS);
    DraftMode, "a draft mode", one_of(DRAFT), |text, _| choose(text, DRAFT);
    Os, "an operating system", one_of(OS), |text, _| choose(text, OS);
    Inherit, "declared or inherit", one_of(INHERIT), |text, _| choose(text, INHERIT);
    network::Access, "read-only, full or none", text_like(&["read-only", "full", "none"]),
        |text, _| network::Access::parse(text);

    HostPattern, "a host pattern", text_like(&["github.com"]), |text, _| HostPattern::parse(text);
    Method, "an HTTP method", text_like(&["POST"]), |text, _| Method::parse(text);
    Identifier, "a name", json!({"type": "string"}), |text, _| Identifier::parse(text);
    Profile, "a profile's name", text_like(&["rust"]), |text, r| Profile::find(text, r.launcher);

    HostPath, "an absolute or ~/ path", text_like(&["~/reference"]), HostPath::parse;
    PathBuf, "a path", json!({"type": "string"}), |text, r| resolve(text, r.anchor(), &r.launcher.home);
    PathPattern, "a path pattern", text_like(&[".git/config"]),
        |text, r| afford_braces(text, r).and_then(|()| PathPattern::parse(text, r.anchor(), &r.launcher.home));
    Anchored<PathPattern>, "a path pattern", text_like(&["**/.env*"]),
        |text, r| afford_braces(text, r).and_then(|()| Anchored::parse(text, r, PathPattern::parse));
    Anchored<Program>, "a program's name or path", text_like(&["wget"]),
        |text, r| Anchored::parse(text, r, Program::parse);
    Anchored<PathBuf>, "a path", json!({"type": "string"}), |text, r| Anchored::parse(text, r, resolve);
}

fn text_like(examples: &[&str]) -> Json {
    json!({"type": "string", "examples": examples})
}

fn or_expanded(schema: Json) -> Json {
    json!({"anyOf": [schema, {"type": "string", "pattern": "\\$\\{"}]})
}

fn one_of<T>(choices: &[(&str, T)]) -> Json {
    or_expanded(json!({"enum": choices.iter().map(|(name, _)| name).collect::<Vec<_>>()}))
}

const ACCESS: &[(&str, Access)] = &[
    ("read-only", Access::ReadOnly),
    ("read-write", Access::ReadWrite),
    ("ro", Access::ReadOnly),
    ("rw", Access::ReadWrite),
    ("readonly", Access::ReadOnly),
    ("readwrite", Access::ReadWrite),
];
const DRAFT: &[(&str, DraftMode)] = &[
    ("shared", DraftMode::Shared),
    ("copy-only", DraftMode::CopyOnly),
    ("copy-and-apply", DraftMode::CopyAndApply),
    ("not-allowed", DraftMode::NotAllowed),
];
const OS: &[(&str, Os)] =
    &[("linux", Os::Linux), ("macos", Os::Macos), ("wsl", Os::Wsl), ("windows", Os::Windows)];
const INHERIT: &[(&str, Inherit)] = &[("declared", Inherit(false)), ("inherit", Inherit(true))];

fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    if let Some((_, choice)) = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
        return Ok(*choice);
    }
    let names = || choices.iter().map(|(name, _)| *name);
    Err(match hints::nearest(text, names()) {
        Some(meant) => format!("unknown value, did you mean \"{meant}\"?"),
        None => format!("expected one of {}", names().collect::<Vec<_>>().join(", ")),
    })
}

fn switch(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_lowercase() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Inherit(pub bool);

#[derive(Clone, Copy)]
pub(super) enum Os {
    Linux,
    Macos,
    Wsl,
    Windows,
}

impl Os {
    pub(super) fn is_this_one(self) -> bool {
        match self {
            Self::Linux => cfg!(target_os = "linux"),
            Self::Macos => cfg!(target_os = "macos"),
            Self::Wsl => {
                let release = rustix::system::uname().release().to_string_lossy().to_lowercase();
                release.contains("microsoft")
            }
            Self::Windows => false,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Port(pub u16);

impl Port {
    fn parse(text: &str) -> Result<Self, String> {
        let port = text.parse().ok().filter(|&port| port != 0);
        port.map(Self).ok_or_else(|| "expected one port, from 1 to 65535".into())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Count(pub u64);

impl Count {
    fn parse(text: &str) -> Result<Self, String> {
        let count = text.parse().ok().filter(|&count| count != 0);
        count.map(Self).ok_or_else(|| "expected a whole number above 0, such as 512".into())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Size(pub u64);

impl Size {
    /// `GB` is decimal. `GiB` is binary, and so is a lone `G`, as in Docker and systemd.
    fn parse(text: &str) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let scale = match unit.to_ascii_lowercase().as_bytes() {
            [] | [b'b'] => Some(1.0),
            [prefix, rest @ ..] => {
                let power = b"kmgt".iter().position(|known| known == prefix);
                let base = match rest {
                    b"b" => Some(1000f64),
                    b"" | b"i" | b"ib" => Some(1024f64),
                    _ => None,
                };
                base.zip(power).map(|(base, power)| base.powi(power as i32 + 1))
            }
        };
        let bytes =
            number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
        let bytes = bytes.filter(|bytes| (1.0..1e18).contains(bytes));
        bytes
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| "expected a size above 0, such as 512MiB or 1.5GiB".into())
    }
}

/// Reads a time such as `90s`, `10m` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    // To humantime `10M` is ten months, which nobody means by a timeout.
    let year = Duration::from_secs(365 * 24 * 3600);
    let sane =
        |duration: &Duration| !duration.is_zero() && *duration <= year && !text.contains('M');
    duration
        .filter(sane)
        .ok_or_else(|| "expected a time above 0 and up to a year, such as 90s, 10m or 2h".into())
}

/// The name of a variable, in the environment or in Python.
pub(super) struct Identifier(pub String);

impl Identifier {
    fn parse(text: &str) -> Result<Self, String> {
        let form = "expected a name of letters, digits and _ that starts with no digit";
        is_name(text).then(|| Self(text.into())).ok_or_else(|| form.into())
    }
}

/// A named profile, with what the policy needs to know about it.
pub(super) struct Profile {
    pub name: String,
    /// What it grants, if it applies only when named.
    pub grants: Option<String>,
}

impl Profile {
    pub(super) fn find(name: &str, launcher: &Launcher) -> Result<Self, String> {
        Ok(Self { name: name.into(), grants: profiles::grants_of(name, launcher)? })
    }
}

/// A path that means the same from every project.
pub(super) struct HostPath(pub PathBuf, OnceLock<PathBuf>);

impl HostPath {
    fn parse(text: &str, reader: &Reader) -> Result<Self, String> {
        if !text.starts_with(['/', '~']) {
            let hint = if text.starts_with('$') { "; a variable is written ${NAME}" } else { "" };
            return Err(format!("must be absolute or start with ~/{hint}"));
        }
        resolve(text, reader.anchor(), &reader.launcher.home).map(|it| Self(it, OnceLock::new()))
    }

    /// Every merge of the tiers gets the same answer.
    pub(super) fn real(&self) -> &Path {
        self.1.get_or_init(|| follow(&self.0).real)
    }
}

fn resolve(text: &str, anchor: &Path, home: &Path) -> Result<PathBuf, String> {
    if text.trim().is_empty() {
        return Err("expected a path".into());
    }
    if text.starts_with('~') && !Path::new(text).starts_with("~") {
        return Err("~user is not supported; write ~/... or the whole path".into());
    }
    Ok(absolute(Path::new(text), anchor, home))
}

/// Links stay, since the plan must see them. Only a leading `..` is folded: the anchor is real.
pub(super) fn absolute(path: &Path, anchor: &Path, home: &Path) -> PathBuf {
    let (mut whole, rest) = match path.strip_prefix("~") {
        Ok(rest) => return home.components().chain(rest.components()).collect(),
        Err(_) => (anchor.to_owned(), path.components().filter(|part| *part != Component::CurDir)),
    };
    let mut rest = rest.peekable();
    while rest.next_if_eq(&Component::ParentDir).is_some() {
        whole.pop();
    }
    whole.extend(rest);
    whole
}

/// Braces are spelt out when a pattern is parsed, so what they stand for counts toward a limit.
fn afford_braces(pattern: &str, reader: &Reader) -> Result<(), String> {
    let choices = |braces: &str| braces.matches(',').count() + 1;
    let names =
        |segment: &str| segment.split('{').skip(1).map(choices).fold(1, usize::saturating_mul);
    let bytes = |segment: &str| names(segment).min(256) * (segment.len() + 64);
    let spelt_out = pattern.split('/').filter(|segment| segment.contains('{')).map(bytes);
    match reader.grow(spelt_out.sum()) {
        true => Ok(()),
        false => Err("with its {a,b} spelt out, the file passes the limit of 1 MiB".into()),
    }
}

/// A restriction, once for each of the reader's anchors.
pub(super) struct Anchored<T>(pub Vec<T>);

impl<T> Anchored<T> {
    fn parse(
        text: &str,
        reader: &Reader,
        parse: fn(&str, &Path, &Path) -> Result<T, String>,
    ) -> Result<Self, String> {
        let each = reader.anchors.iter().map(|anchor| parse(text, anchor, &reader.launcher.home));
        each.collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        let bytes = |text| Size::parse(text).ok().map(|size| size.0);
        for (text, expected) in
            [("4GiB", 4 << 30), ("1.5 g", 3 << 29), ("2MB", 2_000_000), ("77", 77)]
        {
            assert_eq!(bytes(text), Some(expected), "{text}");
        }
        for text in ["", "0", "-1G", "1,5G", "GiB", "4 gigs", "inf", "1e30"] {
            assert_eq!(bytes(text), None, "{text}");
        }
    }

    #[test]
    fn times() {
        for (text, seconds) in [("10m", 600), ("1h 30m", 5400), ("90", 90), ("2 minutes", 120)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        for text in ["", "0", "-1", "10M", "soon", "inf", "1e30"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
