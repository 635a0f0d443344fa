//! A host has one spelling, which the matcher, a URL parser and the resolver all read alike.
#![no_main]

use std::net::IpAddr;

use vis_jail::policy::network::{Host, HostPattern, Target};
use vis_jail_fuzz::spelt_text;

const WORDS: [&str; 18] = [
    "example.test",
    "localhost",
    "xn--",
    "ü",
    "ß",
    "。",
    "１",
    "\u{ad}",
    "0x",
    "192.0.2.",
    "::ffff:",
    "64:ff9b::",
    "2002:",
    "[::",
    "]:443",
    "*.",
    "/104",
    ":22",
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = spelt_text(data, &WORDS);
    if let Ok(host) = Host::parse(&text) {
        check_host(&text, host);
    }
    if let Ok(target) = Target::parse(&text, Some(80)) {
        assert_ne!(target.port, 0);
        assert_eq!(Target::parse(&target.to_string(), None), Ok(target));
    }
    if let Some((first, second)) = text.split_once('|') {
        check_patterns(first, second);
    }
    if let Ok(pattern) = HostPattern::parse(&text) {
        assert_eq!(HostPattern::parse(&pattern.to_string()), Ok(pattern));
    }
});

fn check_host(text: &str, host: Host) {
    let canonical = host.to_string();
    assert_eq!(Host::parse(&canonical).as_ref(), Ok(&host));
    assert_eq!(Host::parse(&text.to_ascii_uppercase()).as_ref(), Ok(&host));
    assert!(HostPattern::only(&host, None).matches(&host, 1));
    assert!(HostPattern::parse(text).unwrap().matches(&host, 1));

    let url = url::Url::parse(&format!("http://{}/", Target::new(host.clone(), 81))).unwrap();
    match url.host().unwrap() {
        url::Host::Domain(name) => assert_eq!(Some(name), host.name()),
        url::Host::Ipv4(address) => assert_eq!(Some(IpAddr::V4(address)), host.address()),
        url::Host::Ipv6(address) => assert_eq!(Some(IpAddr::V6(address)), host.address()),
    }
    if let Some(name) = host.name() {
        assert!(
            name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.'))
        );
        // `inet_aton`, and so `getaddrinfo`, would take such a name for an address.
        assert!(!name.split('.').all(is_number), "{name} is a number");
        assert_eq!(Host::parse(&format!("{name}.")).as_ref(), Ok(&host));
    }
}

fn is_number(label: &str) -> bool {
    let hexadecimal = label.strip_prefix("0x").filter(|digits| !digits.is_empty());
    let (digits, radix) = hexadecimal.map_or((label, 10), |digits| (digits, 16));
    digits.chars().all(|digit| digit.is_digit(radix))
}

/// Approval rests on `covers`, so it must never claim more than `matches` gives.
fn check_patterns(first: &str, second: &str) {
    let (Ok(wide), Ok(narrow)) = (HostPattern::parse(first), HostPattern::parse(second)) else {
        return;
    };
    let member = second.trim_start_matches(['*', '.', '=']).split('/').next().unwrap();
    let Ok(Target { host, port, .. }) = Target::parse(member, Some(22)) else { return };
    if wide.covers(&narrow) && narrow.matches(&host, port) {
        assert!(wide.matches(&host, port), "{wide} covers {narrow}, but not {host}");
    }
}
