//! A path that a rule lets through is sent in a form that servers read as the rule did.
#![no_main]

use percent_encoding::percent_decode_str;
use vis_jail::policy::Sourced;
use vis_jail::policy::network::{HostPattern, Method, NetworkPolicy, RequestPattern, Rule, Target};
use vis_jail_fuzz::spelt_text;

const WORDS: [&str; 14] = [
    "/public", "/secret", "/..", "/.", "%2e", "%2E%2e", "%2f", "%5c", "%25", "%20", "%3b",
    "%c3%a9", "%c0%ae", "/**",
];

fn policy(glob: &str) -> Option<NetworkPolicy> {
    let mut rule = Rule::new(HostPattern::any());
    rule.allow = Some(vec![RequestPattern::new(Method::parse("POST").ok()?, Some(glob)).ok()?]);
    let mut policy = NetworkPolicy::default();
    policy.rules = vec![Sourced::new(rule, Default::default())];
    Some(policy)
}

fn sent(policy: &NetworkPolicy, path: &str) -> Option<String> {
    let target = Target::parse("example.test:443", None).unwrap();
    let verdict = policy.decide_request(&target, "POST", path);
    verdict.is_allowed().then(|| verdict.checked_path().unwrap_or(path).into())
}

fn decoded(path: &str) -> String {
    percent_decode_str(path).decode_utf8_lossy().into()
}

/// The most lenient server: it decodes twice, takes `\` for `/`, and drops `;parameters` and spaces.
fn resolved_leniently(path: &str) -> Vec<String> {
    let mut segments = Vec::new();
    for segment in decoded(&decoded(path)).split(['/', '\\']) {
        match segment.split([';', '\0']).next().unwrap().trim_matches(' ') {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name.into()),
        }
    }
    segments
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = spelt_text(data, &WORDS);
    let (path, glob) = text.split_once('|').unwrap_or((&text, "/public/*"));

    let public = policy("/public/**").unwrap();
    if let Some(sent_on) = sent(&public, path) {
        assert_eq!(sent(&public, &sent_on).as_ref(), Some(&sent_on), "not a fixed point");
        assert_eq!(resolved_leniently(&sent_on)[0], "public");
        let url = url::Url::parse(&format!("http://example.test{sent_on}#")).unwrap();
        assert_eq!(decoded(url.path()), decoded(&sent_on));
    }

    // A plain path matches a glob as it matches the same glob written as an expression.
    let is_plain = |text: &str, more: &str| {
        let permitted = |it: char| it.is_ascii_alphanumeric() || more.contains(it);
        text.starts_with('/') && !text.contains("//") && text.chars().all(permitted)
    };
    if is_plain(path, "/") && is_plain(glob, "/*") && glob.len() < 40 {
        let segment = |name: &str| match name {
            "**" => "(/.*)?".into(),
            _ => format!("/{}", name.replace("**", "\0").replace('*', "[^/]*").replace('\0', ".*")),
        };
        let expression: String = glob[1..].split('/').map(segment).collect();
        let expected = regex::Regex::new(&format!("^{expression}$"));
        let allowed = sent(&policy(glob).unwrap(), path).is_some();
        assert_eq!(allowed, expected.unwrap().is_match(path), "{glob} and {path}");
    }
});
