//! When `widenings` finds nothing, the decision functions must agree that nothing was gained.

use std::cell::Cell;
use std::fs;
use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::Loader;
use crate::environment::{self, Cache};
use crate::events::Observer;
use crate::plan::{Action, Plan};
use crate::policy::Policy;
use crate::policy::network::Target;

const FILES: &[&str] = &[
    "work/src/a",
    "work/src/key",
    "work/key",
    "work/.git/hooks/h",
    "work/.git/config",
    "work/.git/HEAD",
    "data/a",
    "data/sub/key",
    "other/a",
];
const HOSTS: &[&str] =
    &["a.test", "w.a.test", "x.w.a.test", "b.test", "c.test", "localhost", "10.0.0.1", "192.0.2.1"];

fn list(item: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    vec(item, 0..3).prop_map(|items| format!("[{}]", items.join(", ")))
}

fn host() -> impl Strategy<Value = String> {
    r#""(\*|=?a\.test|w\.a\.test|b\.test|a\.test:443|localhost|10\.0\.0\.0/8|192\.0\.2\.1)""#
}

/// One config file with one key.
fn tier() -> impl Strategy<Value = String> {
    let rule = "(, access: (ro|full|none))?(, methods: \\[(PUT)?\\])?(, ports: \\[(443|80, 443)\\])?\
        (, allow: \\[\\{method: POST, path: \"/(x|x/\\*|\\*\\*)\"\\}\\])?";
    let rule = (host(), rule).prop_map(|(host, rest)| format!("{{host: {host}{rest}}}"));
    let root = || "path: ~/(data|data/sub|other|work/src|work/link), access: r[ow]";
    let pattern = r#""!?(key|\*\*/key|src|~/data/\*\*|~/data/sub|\.git/config|\.git/hooks)""#;
    let network = |key: &'static str| move |value| format!("jail: {{network: {{{key}: {value}}}}}");
    prop_oneof![
        list(host()).prop_map(network("allowed_domains")),
        list(host()).prop_map(network("denied_domains")),
        list(host()).prop_map(network("exclude_domains")),
        prop_oneof![list(host()), "true|false"].prop_map(network("allow_private")),
        list("80|443").prop_map(network("host_ports")),
        list(rule).prop_map(network("rules")),
        (root(), root()).prop_map(|(a, b)| format!(
            "workspace: {{filesystem: [{{id: a, {a}}}, {{id: b, {b}}}]}}"
        )),
        list("a|b").prop_map(|ids| format!("jail: {{filesystem: {{allow: {ids}}}}}")),
        (select(&["deny_read", "deny_write", "unprotect"][..]), list(pattern))
            .prop_map(|(key, patterns)| format!("jail: {{filesystem: {{{key}: {patterns}}}}}")),
        "jail: \\{environment: (declared|inherit)\\}",
        "environment: \\{(A|OWN): \\{(env: OWN|dotenv: FILED|literal: x)(, only_for: \\[[ab]\\.test\\])?\\}\\}",
    ]
}

fn load(home: &Path, tiers: &[&String]) -> Option<Policy> {
    let variables =
        [("HOME", home.as_os_str()), ("PATH", "".as_ref()), ("OWN", "own-secret".as_ref())];
    let mut loader = Loader::new().launcher_variables(variables).directory(home.join("work"));
    for (index, yaml) in tiers.iter().enumerate() {
        let file = home.join(format!("tier{index}.yml"));
        fs::write(&file, yaml).unwrap();
        loader = loader.config(file);
    }
    loader.preview().ok()
}

/// A line for each thing that the enforcing code lets through.
fn allowed(policy: &Policy, home: &Path) -> Vec<String> {
    let (observer, cache) = (&Observer::default(), &Cache::default());
    let plan = Plan::new(policy, observer).unwrap();
    let mut allowed = Vec::new();
    for file in FILES.iter().chain(&["work/link/a"]) {
        let permits = |action: &Action| plan.verdict(*action, &home.join(file)).allowed;
        let actions = [Action::Read, Action::Write].into_iter().filter(permits);
        allowed.extend(actions.map(|action| format!("{action:?} {file}")));
    }

    let network = policy.network();
    for target in HOSTS
        .iter()
        .flat_map(|host| [80, 443, 22].map(|port| Target::parse(host, Some(port)).unwrap()))
    {
        if !network.decide(&target, &[]).is_allowed() {
            continue;
        }
        for address in ["192.0.2.1", "10.0.0.1", "127.0.0.1"]
            .into_iter()
            .filter(|_| target.host.name().is_some())
        {
            if network.decide_address(&target, address.parse().unwrap(), &[]).is_none() {
                allowed.push(format!("{target} at {address}"));
            }
        }
        for (method, path) in
            ["GET", "PUT", "POST"].into_iter().flat_map(|m| ["/x", "/x/y", "/z"].map(|p| (m, p)))
        {
            if network.decide_request(&target, method, path).is_allowed() {
                allowed.push(format!("{method} {target}{path}"));
            }
        }
    }

    let values = environment::variables(policy, Some(&plan), &[], cache, observer).unwrap();
    let values = values.into_values().map(|value| value.to_string_lossy().into_owned());
    let secrets: Vec<_> = values.filter(|value| value.ends_with("-secret")).collect();
    let sent = |secret: &str, host: &str| format!("{secret} sent to {host}");
    allowed.extend(
        secrets
            .iter()
            .flat_map(|secret| ["the command", "a.test", "b.test"].map(|to| sent(secret, to))),
    );
    for credential in environment::credentials(policy, &plan, cache, observer) {
        let hosts = credential.hosts.iter().filter(|_| credential.secret.ends_with("-secret"));
        allowed.extend(hosts.map(|host| sent(&credential.secret, &host.to_string())));
    }
    allowed
}

#[test]
fn a_policy_that_does_not_widen_allows_nothing_more() {
    let folder = tempfile::tempdir().unwrap();
    let home = &folder.path().canonicalize().unwrap();
    for file in FILES.iter().map(|file| home.join(file)) {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }
    fs::write(home.join("work/.env"), "FILED=filed-secret").unwrap();
    std::os::unix::fs::symlink("../other", home.join("work/link")).unwrap();

    let narrowed = Cell::new(0);
    let seeded = Config {
        cases: 500,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let cases = (vec(tier(), 0..9), vec(tier(), 1..3));
    let outcome = TestRunner::new(seeded).run(&cases, |(lower, upper)| {
        let (lower, all) = (Vec::from_iter(&lower), Vec::from_iter(lower.iter().chain(&upper)));
        let Some((one, other)) = load(home, &lower).zip(load(home, &all)) else { return Ok(()) };
        // Both ways round, since taking tiers away is how a restriction gets lost.
        for (policy, base) in [(&other, &one), (&one, &other)] {
            if policy.hash() != base.hash() && policy.widenings(base).is_empty() {
                let (ours, theirs) = (allowed(policy, home), allowed(base, home));
                let gained: Vec<_> = ours.iter().filter(|each| !theirs.contains(each)).collect();
                prop_assert!(gained.is_empty(), "gained {gained:?}");
                narrowed.set(narrowed.get() + usize::from(ours.len() < theirs.len()));
            }
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(narrowed.get() > 60, "only {} cases had anything to compare", narrowed.get());
}
