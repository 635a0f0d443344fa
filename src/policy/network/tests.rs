//! The pure decisions. Nothing here opens a socket.

use std::net::IpAddr;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::path::{NormalPath, PathGlob};
use super::*;
use crate::policy::Origin;

const OWN: [IpAddr; 1] = [IpAddr::V4(std::net::Ipv4Addr::new(198, 51, 100, 1))];

/// Reads `key=value` words. A rule is `rule=HOST;PART;...`, where a part is an access level, a
/// port, a method, or `METHOD/path`.
fn policy(words: &str) -> NetworkPolicy {
    fn sourced<T>(value: T) -> Sourced<T> {
        Sourced::new(value, Origin::Flag("test"))
    }
    let mut policy = NetworkPolicy::default();
    for (key, value) in words.split_whitespace().map(|word| word.split_once('=').unwrap()) {
        let patterns = value.split_terminator(',').map(|p| sourced(HostPattern::parse(p).unwrap()));
        match key {
            "allow" => policy.allowed_domains.get_or_insert_default().extend(patterns),
            "deny" => policy.denied_domains.extend(patterns),
            "exclude" => policy.exclude_domains.extend(patterns),
            "private" => policy.allow_private.extend(patterns),
            "host" => policy.host_ports.push(sourced(value.parse().unwrap())),
            "inbound" => policy.inbound_ports.push(sourced(value.parse().unwrap())),
            _ => policy.rules.push(sourced(rule(value))),
        }
    }
    policy
}

fn rule(text: &str) -> Rule {
    let mut parts = text.split(';');
    let mut rule = Rule::new(HostPattern::parse(parts.next().unwrap()).unwrap());
    for part in parts {
        if let Ok(access) = Access::parse(part) {
            rule.access = Some(access);
        } else if let Ok(port) = part.parse() {
            rule.ports.get_or_insert_default().push(port);
        } else if let Some(at) = part.find('/') {
            let pattern =
                RequestPattern::new(Method::parse(&part[..at]).unwrap(), Some(&part[at..]));
            rule.allow.get_or_insert_default().push(pattern.unwrap());
        } else {
            rule.methods.get_or_insert_default().push(Method::parse(part).unwrap());
        }
    }
    rule
}

fn target(text: &str) -> Target {
    Target::parse(text, Some(443)).unwrap()
}

/// Checks words such as `a.com`, `!b.com:22` (refused) and `a.com>10.0.0.1` (with that answer).
#[track_caller]
fn connections(words: &str, cases: &str) {
    let policy = policy(words);
    for case in cases.split_whitespace() {
        let text = case.trim_start_matches('!');
        let (name, answer) = text.split_once('>').map_or((text, None), |(a, b)| (a, Some(b)));
        let target = target(name);
        let refusal =
            answer.and_then(|ip| policy.decide_address(&target, ip.parse().unwrap(), &OWN));
        let verdict = policy.decide(&target, &OWN);
        let allowed = verdict.is_allowed() && refusal.is_none();
        assert_eq!(allowed, text == case, "{case} under `{words}`: {verdict:?} {refusal:?}");
    }
}

fn permits(policy: &NetworkPolicy, target: &Target, method: &str, path: &str) -> bool {
    policy.decide(target, &OWN).is_allowed()
        && policy.decide_request(target, method, path).is_allowed()
}

/// Checks words such as `GET@a.com/path` and `!POST@a.com:80/path`.
#[track_caller]
fn requests(words: &str, cases: &str) {
    for case in cases.split_whitespace() {
        let (method, url) = case.trim_start_matches('!').split_once('@').unwrap();
        let (host, path) = url.split_at(url.find('/').unwrap());
        let permitted = permits(&policy(words), &target(host), method, path);
        assert_eq!(permitted, !case.starts_with('!'), "{case} under `{words}`");
    }
}

#[test]
fn every_spelling_of_a_host_is_one_host() {
    for (canonical, spellings) in [
        ("github.com", "GitHub.COM github.com. ｇｉｔｈｕｂ。com"),
        ("xn--bcher-kva.example", "Bücher.example XN--BCHER-KVA.example."),
        (
            "127.0.0.1",
            "127.1 0x7f.1 2130706433 0177.0.0.1 127.0.0.1. [::ffff:7f00:1] ::ffff:127.0.0.1",
        ),
        ("2001:db8::1", "[2001:DB8:0::0001]"),
    ] {
        for spelling in spellings.split(' ') {
            assert_eq!(Host::parse(spelling).unwrap().to_string(), canonical, "{spelling}");
        }
    }
    let long = format!("{}.com", "a".repeat(64));
    let invalid =
        ["", ".", "a..b", "a.com..", "a\0.b", "a b", "a%2eb", "[a.com]", "a/b", "a@b", "*.a"];
    for text in invalid.into_iter().chain(["1.2.3.256", "[::1%1]", "[1.2.3.4]", &long]) {
        assert!(Host::parse(text).is_err(), "{text:?}");
    }
}

#[test]
fn patterns_read_back_as_written() {
    for text in
        "* *:22 a.com =a.com:443 10.0.0.0/8 10.0.0.0/8:22 ::1 [::1]:80 [fd00::/8]:80".split(' ')
    {
        assert_eq!(HostPattern::parse(text).unwrap().to_string(), text);
    }
    assert_eq!(HostPattern::parse("*.A.com."), HostPattern::parse("a.com"));
    assert_eq!(HostPattern::parse("::ffff:10.1.2.3/104"), HostPattern::parse("10.0.0.0/8"));
}

#[test]
fn a_pattern_that_could_never_match_shows_the_right_form() {
    for (text, hint) in [
        ("https://github.com/org", "write \"github.com\""),
        ("github.com/org", "write \"github.com\""),
        ("https://me:hunter2@github.com", "write \"github.com\""),
        ("me:hunter2@github.com", "write \"github.com\""),
        ("api-*.example.com", "\"example.com\""),
        ("10.0.*", "CIDR"),
        ("10.0.0.0/33", "CIDR"),
        ("a.com, b.com", "several"),
        ("a.com:0", "port"),
        ("a.com:https", "port"),
    ] {
        let message = HostPattern::parse(text).unwrap_err();
        assert!(message.contains(hint) && !message.contains("hunter2"), "{text}: {message}");
    }
}

#[test]
fn lists_apply_in_order() {
    connections("", "a.com 203.0.113.1 [2001:db8::1]");
    connections("allow=", "!a.com !203.0.113.1");
    connections("allow=a.com", "a.com x.y.a.com !xa.com !a.com.b.com !203.0.113.1");
    connections("allow==a.com,b.com:22", "a.com !x.a.com b.com:22 !b.com");
    connections("allow=a.com,x.d.a.com deny=d.a.com", "a.com !d.a.com !x.d.a.com");
    connections("allow=a.com,* deny=*", "a.com !b.com");
    connections("allow=a.com,b.com:22 deny=*:22", "a.com !a.com:22 b.com:22");
    connections(
        "deny=203.0.113.0/24",
        "!a.com>203.0.113.9 a.com>192.0.2.1 ![2002:cb00:7109::] 192.0.2.1",
    );
}

#[test]
fn an_unlisted_address_could_be_a_named_host() {
    connections("deny=a.com", "b.com !203.0.113.1");
    connections("allow=*,203.0.113.1 rule=a.com;ro", "203.0.113.1 !203.0.113.2");
    connections("rule=203.0.113.1;ro", "203.0.113.2 !b.com>203.0.113.1");
    connections("host=443", "b.com>198.51.100.1 localhost>127.0.0.1");
    connections("host=443 rule=0.0.0.0/0;ro", "127.0.0.1 !localhost>127.0.0.1 !b.com>127.0.0.1");
    connections("host=443 rule=198.51.100.1;ro", "198.51.100.1 !b.com>198.51.100.1");
}

#[test]
fn some_addresses_are_never_reachable() {
    let never = "169.254.169.254 169.254.0.1 100.100.100.200 168.63.129.16 192.0.0.192 0.0.0.0 0.1.2.3 \
        224.0.0.1 255.255.255.255 240.0.0.1 :: fe80::1 ff02::1 fd00:ec2::254 fd20:ce::254 100::1 ::a00:1 \
        ::ffff:a9fe:a9fe 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe:: 2001:0:1:2::5601:5601 64:ff9b:1:a9fe:a9:fe00::";
    for address in never.split_whitespace() {
        let everything = format!("allow=*,0.0.0.0/0,::/0,{address} private=* host=443");
        connections(&everything, &format!("!{address} !a.com>{address}"));
    }
}

#[test]
fn private_addresses_need_their_own_word() {
    let private =
        "10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 198.19.0.1 fd12::1 fec0::1 64:ff9b::a00:1";
    for address in private.split(' ') {
        connections("allow=*,a.com", &format!("!{address} !a.com>{address}"));
        connections("private=*", &format!("{address} a.com>{address}"));
        connections(&format!("allow=a.com,{address}"), &format!("{address} a.com>{address}"));
    }
    connections("", "172.32.0.1 100.128.0.1 198.20.0.1");
    connections("private=a.com", "a.com>10.0.0.1 !b.com>10.0.0.1 !10.0.0.1");
    connections("allow=a.com private=*", "!10.0.0.1 !b.com>10.0.0.1");
    connections("allow=a.com,10.0.0.0/8:5432", "a.com:5432>10.0.0.1 !a.com>10.0.0.1");
}

#[test]
fn this_machine_opens_only_by_port_or_by_name() {
    let here = "localhost x.localhost 127.0.0.1 127.9.9.9 ::1 198.51.100.1 a.com>127.0.0.1 a.com>198.51.100.1";
    for case in here.split(' ') {
        connections("allow=*,0.0.0.0/0,::/0 private=*", &format!("!{case}"));
        connections("allow=a.com host=443", case);
        connections("allow=a.com,localhost,198.51.100.1", case);
    }
    connections("host=5432", "localhost:5432 !localhost:5433 a.com");
    connections("allow=localhost:80", "127.0.0.1:80 !127.0.0.1:81 !198.51.100.1:80");
    connections("host=80 deny=localhost", "!localhost:80 !127.0.0.1:80");
}

#[test]
fn a_limit_on_loopback_holds_for_every_way_to_this_machine() {
    let others = "!198.51.100.1 !a.com>127.0.0.1 !a.com>::1 !a.com>198.51.100.1";
    for spelling in ["localhost", "=localhost", "127.0.0.1", "127.0.0.1:443"] {
        connections(&format!("host=443 deny={spelling}"), &format!("!127.0.0.2 !::1 {others}"));
        let ruled = format!("host=443 rule={spelling};ro");
        connections(&ruled, &format!("localhost>127.0.0.1 localhost>::1 127.0.0.1 {others}"));
        requests(&ruled, "!POST@127.0.0.2/ !POST@[::1]/ !POST@x.localhost/ !POST@localhost/");
    }
    connections("allow=localhost deny=127.0.0.1:22", "!127.0.0.2:22 ![::1]:22 127.0.0.2:80");
    connections("host=443 rule=localhost;ro rule=a.com;ro", "a.com>127.0.0.1 !b.com>127.0.0.1");
    connections("allow=198.51.100.1 deny=localhost", "198.51.100.1");
}

#[test]
fn an_open_port_of_this_machine_is_no_way_to_a_relay() {
    let relayed = "!2002:7f00:1:: !64:ff9b::7f00:1 !2001:0:cb00:7101::80ff:fffe !2002:c633:6401::";
    connections("allow= host=443", relayed);
    connections("allow=localhost,127.0.0.1,198.51.100.1", relayed);
}

#[test]
fn a_name_is_looked_up_if_some_port_is_allowed() {
    let policy = policy("allow=a.com:22,b.com,c.com deny=c.com rule=b.com;8443");
    for (name, allowed) in [("a.com", true), ("b.com", true), ("c.com", false), ("d.com", false)] {
        assert_eq!(
            policy.decide_lookup(&Host::parse(name).unwrap()).is_allowed(),
            allowed,
            "{name}"
        );
    }
}

#[test]
fn rules_only_narrow() {
    requests("allow=a.com rule=b.com;full", "POST@a.com/ !GET@b.com/");
    requests(
        "rule=a.com;ro;PUT",
        "GET@a.com/ HEAD@a.com/ OPTIONS@a.com/ PUT@a.com/ !POST@a.com/ !get@a.com/",
    );
    requests("rule=a.com;none", "!GET@a.com/ GET@b.com/");
    requests("rule=a.com;POST/x/*", "POST@a.com/x/1 !POST@a.com/x/1/2 !GET@a.com/x/1");
    requests("rule=a.com;443", "DELETE@a.com/ !GET@a.com:80/");
    requests("rule=*;ro rule=a.com;full rule=x.a.com;none", "!PUT@b.com/ PUT@a.com/ !GET@x.a.com/");
    requests("rule=a.com;ro rule=*.a.com;PUT", "GET@a.com/ PUT@a.com/ !POST@a.com/");
    requests("rule=a.com;443 rule=a.com;ro", "GET@a.com/ !POST@a.com/");
    requests("rule=a.com;ro;443 rule=a.com;22", "!POST@a.com/ POST@a.com:22/ !GET@a.com:80/");
    requests("rule=*;ro;443 exclude=a.com", "POST@a.com/ !GET@a.com:80/ !POST@b.com/");
}

#[test]
fn a_path_has_one_reading_or_is_refused() {
    let allowed = "/ok/a /ok /%6fk/a /no/../ok/a //ok/./a /ok/a%20b /ok/100%25";
    let refused = "/okay /ok/../no /ok/%2e%2E/no /ok/..%2fno /ok/..%5cno /ok/..;/no /ok/%252e%252e/no \
        /ok/%00 /ok/%c0%ae /../ok /ok/a%3fb";
    let cases = |paths: &str, mark| -> String {
        paths.split_whitespace().map(|path| format!("{mark}POST@a.com{path} ")).collect()
    };
    requests("rule=a.com;ro;POST/ok/**", &(cases(allowed, "") + &cases(refused, "!")));
    // npm asks for scoped packages like this, and no verdict on it depends on the path.
    requests("rule=a.com;ro;POST/ok/**", "GET@a.com/@scope%2fname");
    assert_eq!(NormalPath::parse("/a/%2e/b/../c%20d//").unwrap().encoded, "/a/c%20d/");
}

#[test]
fn a_hostile_path_is_matched_quickly() {
    let glob = PathGlob::parse(&format!("{}b", "/**/a*".repeat(20))).unwrap();
    assert!(!glob.matches(&"/a".repeat(30_000)));
    assert!(glob.matches(&("/a".repeat(30_000) + "b")));
}

#[test]
fn contradictions_are_problems() {
    assert_eq!(policy("rule=x.a.com;ro exclude=a.com").problems().len(), 1);
    for excluded in ["127.0.0.1", "[::1]:8080", "pinned.localhost", "0.0.0.0/0", "::/0"] {
        assert_eq!(policy(&format!("rule=localhost;ro exclude={excluded}")).problems().len(), 1);
    }
    assert_eq!(policy("rule=localhost:80;ro exclude=127.0.0.1:443").problems(), []);
    assert_eq!(policy("inbound=80 host=80").problems().len(), 1);
    assert_eq!(policy("rule=a.localhost;ro rule=bb.localhost;full").problems().len(), 1);
    assert_eq!(policy("rule=localhost;ro rule=127.0.0.1:80;full").problems().len(), 1);
    assert_eq!(
        policy("rule=localhost:80;ro rule=127.0.0.1:80;ro rule=[::1]:81;full").problems(),
        []
    );
    assert_eq!(policy("rule=a.com;ro exclude=x.a.com rule=b.com;443 exclude=b.com").problems(), []);
}

#[test]
fn narrowing_is_not_widening() {
    for (base, narrower) in [
        ("", "allow=a.com deny=b.com rule=a.com;ro"),
        ("exclude=c.com", "exclude=x.c.com"),
        ("allow=a.com", "allow==x.a.com:443"),
        ("allow=10.0.0.0/8 private=*", "allow=10.1.0.0/16 private=a.com"),
        ("rule=a.com;ro;POST/x/**", "rule=a.com;GET;POST/x/*/y;443"),
        ("allow=a.com,b.com rule=b.com;ro", "allow=a.com deny=b.com"),
        ("host=1 inbound=2", ""),
    ] {
        assert_eq!(policy(narrower).widenings(&policy(base)), [], "`{narrower}` after `{base}`");
    }
    let wider = policy("allow=b.com inbound=2").widenings(&policy("allow=a.com"));
    let words: Vec<_> = wider.iter().map(|widening| widening.value.as_str()).collect();
    assert_eq!(words, ["reaches b.com", "lets the host connect to the jail's port 2"]);
}

#[test]
fn no_name_hides_a_loosened_rule() {
    let long = vec!["a".repeat(62); 4].join(".");
    for domain in ["a.com", &long] {
        let base = policy(&format!("rule=*.{domain};ro"));
        assert_ne!(policy(&format!("rule=={domain};ro")).widenings(&base), []);
    }
    assert!(HostPattern::parse(&format!("={}", Host::unnamed_under("a.com"))).is_err());
}

#[test]
fn a_rule_is_not_loosened_behind_a_deny_that_a_flag_can_lift() {
    let base = policy("rule=a.com;ro");
    assert_ne!(policy("deny=* rule=a.com;full").widenings(&base), []);
    assert_ne!(policy("rule=localhost;full").widenings(&policy("rule=localhost;ro")), []);
    assert_eq!(policy("deny=a.com rule=a.com;full").widenings(&base), []);
}

#[test]
fn a_second_rule_does_not_lift_the_one_on_an_address() {
    connections("rule=203.0.113.1;ro rule=203.0.113.1;443", "!a.com>203.0.113.1");
    let base = "rule=203.0.113.1;ro";
    for range in ["64:ff9b::/96", "2002:cb00::/24", "2000::/3"] {
        assert_ne!(policy(&format!("{base} rule={range};full")).widenings(&policy(base)), []);
    }
}

#[test]
fn a_rule_counts_for_a_host_that_the_user_may_be_asked_about() {
    assert_ne!(policy("allow=a.com").widenings(&policy("allow=a.com rule=b.com;ro")), []);
}

#[test]
fn an_exclusion_is_a_widening_with_no_rule_too() {
    assert_eq!(policy("exclude=a.com").widenings(&policy("")).len(), 1);
}

#[rustfmt::skip]
const WORDS: [&str; 38] = [
    "allow=", "allow=*", "allow=a.com", "allow==x.a.com", "allow=a.com:22", "allow=*:443",
    "allow=localhost", "allow=10.0.0.0/8", "allow=203.0.113.1", "allow=198.51.100.1",
    "allow=0.0.0.0/0", "deny=*", "deny=*:22", "deny=x.a.com", "deny=203.0.113.0/24",
    "exclude=x.a.com", "private=*", "private=a.com", "host=22", "rule=*;ro", "rule=a.com;none",
    "rule=a.com;443", "rule=a.com;POST/x/*", "rule=x.a.com;full", "rule=x.a.com;POST/x/**",
    "rule=a.com:22;full", "rule=203.0.113.1;ro", "rule=localhost;ro", "rule=b.com;full",
    "rule=203.0.113.0/24;443", "deny=127.0.0.1", "deny=0.0.0.0/0", "rule=127.0.0.1;ro",
    "rule=198.51.100.1;full", "rule=203.0.113.1;443", "rule=203.0.113.1;full",
    "rule=64:ff9b::/96;full", "rule=2002::/16;ro",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_lets_more_through_is_a_widening(
        shared in subsequence(&WORDS[..], 0..5),
        removed in subsequence(&WORDS[..], 0..2),
        added in subsequence(&WORDS[..], 0..2),
    ) {
        let with = |more: &[&str]| policy(&[&shared, more].concat().join(" "));
        let (base, new) = (with(&removed), with(&added));
        if !new.widenings(&base).is_empty() {
            return Ok(());
        }
        let answers = ["192.0.2.1", "203.0.113.1", "10.0.0.1", "127.0.0.1", "198.51.100.1"];
        let hosts = ["a.com", "x.a.com", "y.x.a.com", "b.com", "c.com", "localhost",
            "[64:ff9b::cb00:7101]", "[2002:cb00:7101::]"];
        for host in hosts.iter().chain(&answers) {
            for target in [22, 80, 443].map(|port| target(&format!("{host}:{port}"))) {
                let named = target.host.name().is_some() && !target.host.is_loopback();
                for (answer, (method, path)) in answers.iter().flat_map(|answer| {
                    [("GET", "/"), ("POST", "/x/1"), ("POST", "/x/1/2")].map(|request| (answer, request))
                }) {
                    let passes = |policy: &NetworkPolicy| {
                        permits(policy, &target, method, path)
                            && !(named && policy.decide_address(&target, answer.parse().unwrap(), &OWN).is_some())
                    };
                    prop_assert!(passes(&base) || !passes(&new), "{method} {target}{path} at {answer}");
                }
            }
        }
    }

    #[test]
    fn a_normal_path_stays_as_it_is(
        parts in prop::collection::vec(select(&["/", ".", "a", "%2e", "%2f", "%25", ";", "%41"][..]), 0..10),
    ) {
        if let Ok(path) = NormalPath::parse(&format!("/{}", parts.concat())) {
            prop_assert!(!path.decoded.split('/').any(|segment| segment == ".." || segment == "."));
            prop_assert_eq!(NormalPath::parse(&path.encoded), Ok(path));
        }
    }
}
