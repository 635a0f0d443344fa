//! The last tier: what flags, or the library calls that stand for them, add to the files.

use std::ffi::OsString;
use std::path::PathBuf;

use super::Problem;
use super::values::{Profile, absolute};
use crate::host::resolve::follow;
use crate::policy::environment::{Declaration, Source, require_settable};
use crate::policy::files::{Access, Root};
use crate::policy::network::HostPattern;
use crate::policy::{Launcher, Origin, Policy, Sourced};

/// The flags as they were given.
#[derive(Clone, Debug, Default)]
pub(super) struct GivenFlags {
    pub home_name: Option<String>,
    pub profiles: Vec<String>,
    pub roots: Vec<(PathBuf, Access)>,
    pub domains: Vec<String>,
    pub no_network: bool,
    pub inbound_ports: Vec<u16>,
    pub host_ports: Vec<u16>,
    pub variables: Vec<(String, Source)>,
}

#[derive(Default)]
pub(super) struct Flags {
    pub profiles: Vec<Sourced<Profile>>,
    pub roots: Vec<Sourced<Root>>,
    pub no_network: bool,
    home_name: Option<Sourced<String>>,
    domains: Vec<Sourced<HostPattern>>,
    inbound_ports: Vec<Sourced<u16>>,
    host_ports: Vec<Sourced<u16>>,
    variables: Vec<Sourced<(String, Declaration)>>,
}

impl GivenFlags {
    pub(super) fn validate(&self, launcher: &Launcher, problems: &mut Vec<Problem>) -> Flags {
        let root = |(path, access): &(PathBuf, Access)| {
            let flag = if *access == Access::ReadOnly { "--ro" } else { "--rw" };
            let path = absolute(path, &launcher.start_dir, &launcher.home);
            let real = Some(follow(&path).real);
            Sourced::new(
                Root { path, real, access: *access, ..Root::default() },
                Origin::Flag(flag),
            )
        };
        let port = |&port: &u16| {
            if port == 0 { Err("a port is from 1 to 65535".into()) } else { Ok(port) }
        };
        let variable = |(name, source): &(String, Source)| match require_settable(name) {
            Ok(()) => Ok((name.clone(), Declaration::new(source.clone(), None))),
            Err(why) => Err(format!("{name}: {why}")),
        };
        Flags {
            profiles: each("--profile", &self.profiles, problems, |name| {
                Profile::find(name, launcher)
            }),
            roots: self.roots.iter().map(root).collect(),
            no_network: self.no_network,
            home_name: each("--home", self.home_name.as_slice(), problems, |name| home_name(name))
                .pop(),
            domains: each("--allow-domain", &self.domains, problems, |text| {
                HostPattern::parse(text)
            }),
            inbound_ports: each("--port", &self.inbound_ports, problems, port),
            host_ports: each("--host-port", &self.host_ports, problems, port),
            variables: each("--env", &self.variables, problems, variable),
        }
    }
}

fn each<T, U>(
    flag: &'static str,
    given: &[T],
    problems: &mut Vec<Problem>,
    parse: impl Fn(&T) -> Result<U, String>,
) -> Vec<Sourced<U>> {
    let origin = Origin::Flag(flag);
    let mut refuse = |message| problems.push(Problem::at(&origin, None, message));
    let valid = given.iter().filter_map(|value| parse(value).map_err(&mut refuse).ok());
    valid.map(|value| Sourced::new(value, origin.clone())).collect()
}

fn home_name(name: &str) -> Result<String, String> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=64).contains(&name.len()) && name.bytes().all(plain) && !name.starts_with('.') {
        return Ok(name.into());
    }
    Err("give a name, not a path: up to 64 letters, digits, ., _ and -, with no leading dot".into())
}

impl Flags {
    /// Adds everything but profiles and roots, which are merged with the files' own.
    pub(super) fn add_to(&self, policy: &mut Policy) {
        policy.files.home_name.clone_from(&self.home_name);
        let network = &mut policy.network;
        if !self.domains.is_empty() {
            network.allowed_domains.get_or_insert_default().extend(self.domains.iter().cloned());
        }
        network.inbound_ports.extend(self.inbound_ports.iter().cloned());
        network.host_ports.extend(self.host_ports.iter().cloned());
        for Sourced { value: (name, declaration), origin } in &self.variables {
            let declared = Sourced::new(declaration.clone(), origin.clone());
            policy.environment.declared.insert(name.clone(), declared);
        }
    }
}

/// Reads `NAME`, which passes the launcher's variable on, or `NAME=VALUE`.
pub fn parse_variable(text: OsString) -> (String, Source) {
    use std::os::unix::ffi::OsStringExt;
    let mut name = text.into_vec();
    let value =
        name.iter().position(|&byte| byte == b'=').map(|at| name.split_off(at)[1..].to_vec());
    let name = String::from_utf8_lossy(&name).into_owned();
    let source = value.map_or_else(
        || Source::Env(name.clone()),
        |value| Source::Literal(OsString::from_vec(value)),
    );
    (name, source)
}
