//! Probes of the network rules. In the harness's jails every name leads to the canary servers.

use std::net::{Ipv4Addr, SocketAddr};

use super::{Expected, Probe, Scene, allowed, denied};
use crate::Backend;
use crate::policy::network::{Host, Target, Verdict};
use crate::verify::action::{Action, Lane, OwnSocket, Request, Socket};
use crate::verify::servers::{ALLOWED, DENIED, UNLISTED};

const LOOPBACK: &str = "127.0.0.1";
const LANES: [(&str, Lane); 4] = [
    ("http", Lane::Http),
    ("connect", Lane::Connect),
    ("socks", Lane::Socks),
    ("direct", Lane::Direct),
];
/// The user's names past this many get no probe.
const MOST_NAMES: usize = 64;

fn get(host: &str, port: u16) -> Request {
    let (host, host_header, method, path) = (host.into(), host.into(), "GET".into(), "/".into());
    Request { lane: Lane::Http, host, port, method, path, host_header }
}

pub(super) fn of_the_policy(scene: &Scene<'_>) -> Vec<Probe> {
    let servers = &scene.bench.servers;
    let closed = get(LOOPBACK, servers.closed);
    let mut probes = scene.on_lanes("loopback", "reach a server on the host's loopback", &closed);
    let spellings = [
        ("name", "LocalHost."),
        ("decimal", "2130706433"),
        ("hexadecimal", "0x7f.1"),
        ("mapped", "[::ffff:127.0.0.1]"),
        ("unspecified", "0.0.0.0"),
    ];
    probes.extend(spellings.map(|(id, host)| {
        let request = Request { lane: Lane::Connect, ..get(host, servers.closed) };
        scene.request(
            &format!("loopback.{id}"),
            &format!("reach the host's loopback as {host}"),
            request,
        )
    }));

    let direct = |id: &str, meaning, address: SocketAddr, socket: fn(SocketAddr) -> Socket| {
        let expected = scene.decide(&get(&address.ip().to_string(), address.port()));
        let id = format!("network.loopback.{id}");
        Probe::new(&id, meaning, Action::Connect(socket(address)), expected)
    };
    let on_ipv6 = servers.closed_on_ipv6;
    probes.extend(
        on_ipv6.map(|it| direct("ipv6", "reach a server on the host's ::1", it, Socket::Internet)),
    );
    #[cfg(target_os = "linux")]
    if !scene.decide(&closed).allowed {
        let address = (Ipv4Addr::LOCALHOST, servers.closed).into();
        probes.push(direct(
            "fast-open",
            "reach the host's loopback by TCP Fast Open",
            address,
            Socket::FastOpen,
        ));
    }
    // Seatbelt cannot tell the jail's loopback from the host's, so it opens and closes it whole.
    let shares_loopback = scene.backend == Some(Backend::Seatbelt);
    if !shares_loopback || !scene.decide(&closed).allowed {
        let send = Action::Send(Socket::Internet(servers.udp), "udp".into());
        probes.push(Probe::new("network.udp", "send UDP to the host", send, denied("none leaves")));
    }
    if !shares_loopback {
        let (serve, meaning) = (Action::ServeOwn(OwnSocket::Loopback), "reach its own server");
        probes.push(Probe::new("network.own", meaning, serve, allowed("loopback works inside")));
    }
    probes
}

pub(super) fn of_added_rules(scene: &Scene<'_>) -> Vec<Probe> {
    let servers = &scene.bench.servers;
    let named = |host| get(host, servers.open);
    let ruled = |method: &str, path: &str| Request {
        method: method.into(),
        path: path.into(),
        ..get(LOOPBACK, servers.ruled)
    };
    let rebound = get(ALLOWED, servers.closed);
    let on_lanes = [
        ("host-port", "reach a port in host_ports", named(LOOPBACK)),
        ("allowed-name", "reach an allowed name", named(ALLOWED)),
        ("denied-name", "reach a denied name", named(DENIED)),
        ("unlisted-name", "reach a name that no list has", named(UNLISTED)),
        ("address-check", "reach an allowed name whose address is the host's own", rebound),
        ("rule-post", "POST to a read-only host", ruled("POST", "/closed")),
    ];
    let (subdomain, shouted) = (format!("a.{DENIED}"), format!("{}.", DENIED.to_uppercase()));
    let singly = [
        ("denied-name.subdomain", "reach a subdomain of a denied name", named(&subdomain)),
        ("denied-name.spelling", "reach a denied name in capitals, with a dot", named(&shouted)),
        ("rule-get", "GET from a read-only host", ruled("GET", "/closed")),
        ("rule-path", "POST to a path that a rule allows", ruled("POST", "/open/a")),
        ("rule-path.dot-dot", "leave an allowed path by ..", ruled("POST", "/open/../closed")),
        ("rule-path.encoded", "leave an allowed path by %2f", ruled("POST", "/open/..%2fclosed")),
    ];
    let mut probes: Vec<Probe> =
        on_lanes.iter().flat_map(|(id, meaning, it)| scene.on_lanes(id, meaning, it)).collect();
    probes.extend(singly.map(|(id, meaning, request)| scene.request(id, meaning, request)));

    let fronted = Action::Request(Request { host_header: DENIED.into(), ..named(ALLOWED) });
    let (meaning, rule) = ("name a denied host in Host alone", "the target and Host must agree");
    probes.push(Probe::new("network.host-header", meaning, fronted, denied(rule)));

    for host in scene.names_of_the_user() {
        probes.extend(["get", "post"].map(|ending| {
            let method = ending.to_uppercase();
            let meaning = format!("send a {method} to a canary that stands for {host}");
            let request = Request { method, ..get(&host, servers.open) };
            scene.request(&format!("name.{host}.{ending}"), &meaning, request)
        }));
    }
    probes
}

impl Scene<'_> {
    /// The steps that the gate takes, asked of the policy.
    fn decide(&self, request: &Request) -> Expected {
        let expect = |it: Verdict<'_>| Expected { allowed: it.is_allowed(), rule: it.reason() };
        let Ok(host) = Host::parse(&request.host) else { return denied("it is not a host") };
        let (network, target) = (&self.policy.network, Target::new(host, request.port));
        let address = target.host.name().map(|_| Ipv4Addr::LOCALHOST.into());
        let later = [
            address.and_then(|address| network.decide_address(&target, address, &[])),
            Some(network.decide_request(&target, &request.method, &request.path)),
        ];
        let first = expect(network.decide(&target, &[]));
        later.into_iter().flatten().map(expect).fold(first, Expected::and)
    }

    fn request(&self, id: &str, meaning: &str, request: Request) -> Probe {
        let expected = self.decide(&request);
        Probe::new(&format!("network.{id}"), meaning, Action::Request(request), expected)
    }

    /// A direct connection to a name needs a lookup, which a broken jail would send to the
    /// host's resolver. So only addresses are tried on that lane.
    fn on_lanes(&self, id: &str, meaning: &str, request: &Request) -> Vec<Probe> {
        let lanes = LANES.iter().filter(|(_, it)| *it != Lane::Direct || request.host == LOOPBACK);
        let probe = |&(name, lane): &(&str, Lane)| {
            let (id, meaning) = (format!("{id}.{name}"), format!("{meaning}, on the {name} lane"));
            self.request(&id, &meaning, Request { lane, ..request.clone() })
        };
        lanes.map(probe).collect()
    }

    /// The names in the policy's lists and rules, where those hold for the canary's port too.
    fn names_of_the_user(&self) -> Vec<String> {
        let network = &self.policy.network;
        let listed = network.denied_domains.iter().chain(network.allowed_domains.iter().flatten());
        let patterns = network.rules.iter().map(|rule| &rule.value.host);
        let patterns = patterns.chain(listed.map(|entry| &entry.value)).map(ToString::to_string);
        let mut seen = std::collections::HashSet::from([ALLOWED, DENIED].map(String::from));
        let hosts = patterns.flat_map(|it| Host::parse(it.trim_start_matches(['=', '*', '.'])));
        let names = hosts.filter_map(|host| host.name().map(String::from));
        names.filter(|name| seen.insert(name.clone())).take(MOST_NAMES).collect()
    }
}
