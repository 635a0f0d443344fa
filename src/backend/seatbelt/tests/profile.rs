//! Whole profiles, from config files and real folders.

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::Path;

use super::User;
use super::agreement::access;
use super::evaluator::{Object, Sandbox};
use crate::Backend;
use crate::config::Loader;
use crate::events::Observer;
use crate::plan::{Action, Plan};
use crate::policy::files::Access;

fn sandbox(loader: &Loader) -> Sandbox {
    Sandbox::new(&Backend::Seatbelt.render(&loader.preview().unwrap()).unwrap(), &[])
}

fn repository() -> User {
    let user = User::new();
    for path in
        [".git/config", ".git/hooks/pre-commit", "src/main.rs", "app/deep/.env", "deploy/key"]
    {
        user.write(path, "");
    }
    user
}

#[test]
fn the_profile_agrees_with_why() {
    let user = repository();
    for path in
        ["~/.ssh/id", "~/docs/a", "~/docs/drafts/b", "~/shared/token", "vendor/c", ".env.example"]
    {
        user.write(path, "");
    }
    user.write(
        "vis-jail.yml",
        "jail: {filesystem: {deny_write: ['*/key'], deny_read: [link/token]}}",
    );
    symlink(user.path("~/shared"), user.path("link")).unwrap();
    let loader =
        user.loader("deny_exec: [curl], filesystem: {deny_read: ['**/.env*', '!.env.example']}");
    let roots = [
        ("~/docs", Access::ReadOnly),
        ("~/docs/drafts", Access::ReadWrite),
        ("~/shared", Access::ReadWrite),
        ("vendor", Access::ReadOnly),
    ];
    let loader = roots.iter().fold(loader, |it, (path, access)| it.root(user.path(path), *access));
    let (sandbox, policy) = (sandbox(&loader), loader.preview().unwrap());
    let plan = Plan::new(&policy, &Observer::default()).unwrap();

    let hidden =
        "~/.ssh/id ~/.vis/vis-jail.yml ~/shared/token app/deep/.env src/.env.new /usr/bin/curl";
    let read_only = ".git/config .git/hooks/new .git/commondir vis-jail.yml deploy/key vendor/c \
                     ~/docs/a /usr/bin/env";
    let writable = "src/main.rs new .git/index .env.example ~/docs/drafts/b ~/shared/other";
    let expected =
        [(hidden, None), (read_only, Some(Access::ReadOnly)), (writable, Some(Access::ReadWrite))];
    for (paths, expected) in expected {
        for path in paths.split(' ').map(|path| user.path(path)) {
            assert_eq!(access(&sandbox, &path, false), expected, "{path:?}");
            let why = [Action::Read, Action::Write].map(|it| plan.verdict(it, &path).allowed);
            assert_eq!(why, [expected.is_some(), expected == Some(Access::ReadWrite)], "{path:?}");
        }
    }
}

#[test]
fn what_holds_a_restricted_path_cannot_be_moved() {
    let user = repository();
    let sandbox = sandbox(&user.loader("filesystem: {deny_read: ['**/.env', 'later/*.pem']}"));
    let moves =
        |path| sandbox.allows("file-write-unlink", Object::File(&user.path(path), "DIRECTORY"));
    for pinned in [".", ".git", "app", "app/deep", "later"] {
        assert!(!moves(pinned), "{pinned}");
    }
    assert!(moves("src") && moves("app/other") && moves(".git/refs"));
}

#[test]
fn a_wide_grant_still_hides_the_state_and_vis() {
    let user = User::new();
    let loader = user.loader("").root(&user.home, Access::ReadWrite);
    let (sandbox, policy) = (sandbox(&loader), loader.preview().unwrap());
    assert_eq!(access(&sandbox, &user.path("~/notes"), false), Some(Access::ReadWrite));
    for path in [
        user.path("~/.vis/vis-jail.yml"),
        user.path("~/.VIS/new"),
        policy.launcher.state_dir.join("x"),
    ] {
        assert_eq!(access(&sandbox, &path, false), None, "{path:?}");
    }
    let temp = Plan::new(&policy, &Observer::default()).unwrap().relocate(&[]).temp;
    assert_eq!(access(&sandbox, &temp.join("file"), false), Some(Access::ReadWrite));
    assert_eq!(access(&sandbox, &temp.with_file_name("beside"), false), None);
    assert!(!sandbox.allows("file-write-unlink", Object::File(&temp, "DIRECTORY")));
    assert!(
        temp.ancestors()
            .all(|it| sandbox.allows("file-read-metadata", Object::File(it, "DIRECTORY")))
    );
}

#[test]
fn one_name_of_a_multi_call_program_is_denied_at_its_link() {
    let user = User::new();
    let (program, link) = (user.write("box", ""), user.path("wget"));
    symlink(&program, &link).unwrap();
    let sandbox = sandbox(&user.loader("deny_exec: [./wget]"));
    assert!(!sandbox.allows("file-read-metadata", Object::File(&link, "SYMLINK")));
    assert!(sandbox.allows("process-exec", Object::File(&program, "REGULAR-FILE")));
}

#[test]
fn only_the_ports_that_the_policy_opens_are_open() {
    let user = User::new();
    for (network, connects, listens) in [
        ("", &[61080][..], &[][..]),
        ("allowed_domains: ['*'], allow_private: true", &[61080], &[]),
        ("host_ports: [5432], inbound_ports: [3000]", &[3000, 5432, 61080], &[3000]),
        ("allowed_domains: ['localhost:80', 'a.test:3000']", &[80, 61080], &[]),
        ("allowed_domains: [localhost]", &[80, 3000, 5432, 61080], &[80, 3000, 5432, 61080]),
        ("allowed_domains: [localhost], denied_domains: ['localhost:80']", &[61080], &[]),
        ("host_ports: [80], rules: [{host: localhost, access: read-only}]", &[61080], &[]),
    ] {
        let sandbox = sandbox(&user.loader(&format!("network: {{{network}}}")));
        let open = |operation, protocol, host| {
            let ports = [80, 3000, 5432, 61080].into_iter();
            ports
                .filter(|it| sandbox.allows(operation, Object::Port(protocol, host, *it)))
                .collect::<Vec<_>>()
        };
        assert_eq!(open("network-outbound", "tcp", "localhost"), connects, "{network}");
        assert_eq!(open("network-inbound", "tcp", "localhost"), listens, "{network}");
        for protocol in ["tcp", "udp"] {
            assert_eq!(open("network-outbound", protocol, "203.0.113.10"), [0; 0], "{network}");
        }
    }
}

#[test]
fn only_listed_sockets_and_devices_of_the_host_are_reached() {
    let user = User::new();
    let _listener = UnixListener::bind(user.path("~/agent")).unwrap();
    let sandbox =
        sandbox(&user.loader("filesystem: {sockets: [~/agent], devices: [/dev/urandom]}"));
    let connects = |path| sandbox.allows("network-outbound", Object::Socket(&user.path(path)));
    assert!(connects("~/agent"));
    assert!(
        !connects("~/other")
            && !connects("in-workspace")
            && !connects("/private/var/run/mDNSResponder")
    );
    let writes =
        |path| sandbox.allows("file-write-data", Object::File(Path::new(path), "CHARACTER-DEVICE"));
    assert!(writes("/dev/urandom") && writes("/dev/null"));
    assert!(!writes("/dev/disk0") && !writes("/dev/ttys001"));
}

#[test]
fn services_are_closed_unless_asked_for() {
    let user = User::new();
    let odd = "x\")) (allow default) ((\"";
    let names =
        ["com.apple.SecurityServer", "com.apple.trustd.agent", "com.apple.dnssd.service", odd];
    for (jail, expected) in [
        ("", [false, true, false, false]),
        ("network: {allowed_domains: [a.test]}", [false, false, false, false]),
        ("network: {allowed_domains: []}, keychain: true", [true, true, false, false]),
        (&format!("mach_services: {{allow: [{odd:?}]}}"), [false, true, false, true]),
    ] {
        let sandbox = sandbox(&user.loader(jail));
        assert_eq!(
            names.map(|it| sandbox.allows("mach-lookup", Object::Name(it))),
            expected,
            "{jail}"
        );
        let keychain = access(&sandbox, &user.path("~/Library/Keychains/login.keychain-db"), false);
        assert_eq!(keychain, expected[0].then_some(Access::ReadOnly), "{jail}");
    }
}

#[test]
fn other_processes_are_out_of_reach() {
    let sandbox = sandbox(&User::new().loader(""));
    for operation in ["signal", "process-info-pidinfo"] {
        assert!(sandbox.allows(operation, Object::Process("same-sandbox")));
        assert!(!sandbox.allows(operation, Object::Process("others")));
    }
    assert!(sandbox.allows("sysctl-read", Object::Name("kern.proc.pid.1")));
    assert!(!sandbox.allows("sysctl-read", Object::Name("kern.procargs2")));
}

#[test]
fn a_profile_too_large_for_sandbox_exec_is_refused() {
    let user = User::new();
    user.write("ignored", &(0..5000).map(|it| format!("*.{it}\n!*k{it}\n")).collect::<String>());
    let policy = user.loader("filesystem: {deny_read_from: [ignored]}").preview().unwrap();
    let error = Backend::Seatbelt.render(&policy).unwrap_err().to_string();
    assert!(error.contains("over 512 KiB"), "{error}");
}
