//! Files as people save them, files with mistakes, and files meant to hurt.

use std::time::{Duration, Instant};

use crate::rig::{Finish, Outcome, Project};

const CLEAN: &str = "\
workspace:
  filesystem:
    - id: docs
      path: ~/Mój katalog/zażółć
      access: read-only
jail:
  filesystem:
    allow: [docs]
    deny_read: [\"**/.env*\", my keys]
    deny_write: [\"**/.env*\", my keys]
  network:
    allowed_domains:
      - github.com
    inbound_ports: [5273]
";

#[test]
fn a_file_gives_the_same_policy_however_it_was_saved() {
    let project = Project::new();
    project.approve("vis.yml", CLEAN);
    assert_eq!(project.setting("jail.filesystem.allow", ""), ["~/Mój katalog/zażółć (read-only)"]);
    let hash = project.policy("")["hash"].clone();
    let anchored = CLEAN
        .replace("deny_read: [", "deny_read: &keys [")
        .replace("deny_write: [\"**/.env*\", my keys]", "deny_write: *keys");
    // These keep the approval too.
    for form in [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        format!("%YAML 1.2\n---\n{CLEAN}...\n"),
        format!("---\n{CLEAN}---\n"),
        CLEAN.replace('\n', "  # note\n\n"),
        CLEAN.replace("5273", "\"5273\"").replace(": docs", ":\tdocs").trim_end().to_owned(),
        CLEAN.replace("      access: read-only", "      <<: {access: read-only, id: other}"),
        anchored,
    ] {
        project.write("vis.yml", &form);
        assert_eq!(project.policy("")["hash"], hash, "{form:?}");
    }
    for form in [
        format!("{CLEAN}  limits:\n  deny_exec:\nenvironment:\n"),
        CLEAN.replace("read-only", "RO").replace("github.com", "GitHub.com."),
        format!("{CLEAN}  keychain: no\n  mach_services: {{keychain: off}}\n"),
    ] {
        project.approve("vis.yml", &form);
        assert_eq!(project.policy("")["hash"], hash, "{form:?}");
    }
}

#[test]
fn an_empty_file_is_fine() {
    let project = Project::new();
    for empty in ["", "\n", "# nothing\n", "---\n", "\u{feff}", "{}", "jail:\nworkspace:\n"] {
        project.write("vis.yml", empty);
        project.cli("check").exits(0).prints("vis.yml");
    }
}

#[test]
fn a_vis_config_loads_unchanged() {
    let project = Project::new();
    project.write(
        "~/.vis/config.yml",
        "default_provider: acme\nproviders:\n  - id: acme\n    api_key: ${NOT_SET}\n    models: [{name: m}]\n\
         mcp:\n  servers:\n    files: {command: npx, args: [-y, \"@acme/files\"], env: {A: \"${B:-c}\"}}\n\
         toggles: {introspection: true}\nsystem_prompt: |\n  Be brief.\n  \tjail: no\n\
         tui_settings: !custom {theme: dark}\njail:\n  filesystem: {allow: [gone]}\n",
    );
    project.jailed("true").exits(0).says("no id \"gone\"").keeps_quiet_about("NOT_SET");
}

#[test]
fn every_problem_is_reported_with_its_line() {
    let project = Project::new();
    project.write("~/.vis/vis.yml", "jial: {}\njail: {filesystem: {allow: [gone]}}");
    let file = project
        .write("vis.yml", "jail:\n  enabled: maybe\n  network:\n    allowed-domains: [a.test]\n");
    let expected = format!(
        "Invalid Vis configuration in {}:\n\
         - jail.enabled (line 2): expected true or false\n     2 |   enabled: maybe\n\
         - jail.network.allowed-domains (line 4): unknown key, did you mean \"allowed_domains\"?\n\
         \x20    4 |     allowed-domains: ...\n",
        file.display()
    );
    project
        .cli("check")
        .exits(2)
        .says(&expected)
        .says("- jial (line 1): unknown key, did you mean \"jail\"?");
    project.run(&["true"]).outcome().exits(2).says(&expected);
    project.cli("check").says("(line 2): workspace.filesystem has no id \"gone\"");
    project.cli("check --json").exits(2).prints("\"key\": \"jail.enabled\"");
}

#[test]
fn a_mistake_gets_a_message_that_names_its_cause() {
    let project = Project::new();
    for (yaml, cause) in [
        ("jail:\n\tenabled: true", "line 2: a tab is used to indent"),
        ("jail:\n\u{a0}\u{a0}enabled: true", "no-break space"),
        ("jail:\n  enabled:\u{a0}true\n  keychain: false", "line 2: has a no-break space"),
        ("jail: {deny_exec: [curl,\u{a0}wget]}", "invisible character"),
        ("jail: {}\ntools: 1\njail: {}", "line 3: duplicate key \"jail\", first on line 1"),
        ("jail: {}\n---\njail: {}", "a second YAML document"),
        ("jail: [", "broken YAML"),
        ("- jail", "expected a map"),
        ("jail:\n  deny_exec: wget, curl", "expected a list; write [wget, curl]"),
        ("jail:\n  filesystem:\n    deny_read:\n      - **/.env", "starts with * needs quotes"),
        (
            "jail:\n  filesystem:\n    deny_read:\n      - !.env.example",
            "starts with ! needs quotes",
        ),
        ("jail:\n  filesystem:\n    deny_read:\n      - “**/.env”", "curly quotes"),
        ("jail:\n  network:\n    allowed_domains:\n", "write [] to allow nothing"),
        ("jail: {network: {allowed_domains: [\"https://a.test/\"]}}", "a.test"),
        ("jail: {network: {inbound_ports: [70000]}}", "from 1 to 65535"),
        ("jail: {network: {rules: [{access: ro}]}}", "needs the key \"host\""),
        (
            "jail: {network: {exclude_domains: [a.test], rules: [{host: a.test, access: ro}]}}",
            "exclude_domains",
        ),
        ("jail: {allowed_domains: [a.test]}", "it belongs under jail.network"),
        ("jail: {limits: {memory: lots}}", "such as 512MiB"),
        ("jail: {environment: inherited}", "did you mean \"inherit\"?"),
        ("jail: {keychain: true, mach_services: {keychain: false}}", "contradicts jail.keychain"),
        ("workspace: {filesystem: [{id: a, path: docs}]}", "must be absolute or start with ~/"),
        ("workspace: {filesystem: [{id: a, path: ~}]}", "a lone ~ is none"),
        ("workspace: {filesystem: [{id: a, path: \"${A:-/b}\"}]}", "only ${NAME} is filled in"),
        ("workspace: {filesystem: [{id: a, path: /a}, {id: a, path: /b}]}", "id is already used"),
        ("environment: {MODE: test}", "write MODE: {env: MODE} or {literal: VALUE}"),
        ("environment: {A: {env: A, literal: b}}", "exactly one of"),
        ("environment: {A: {command: gh auth token}}", "expected a list"),
        ("environment: {A: {env: A, account: me}}", "account goes with keychain"),
        ("environment: {A: {env: A, only_for: []}}", "must name the hosts"),
        ("environment: {LD_PRELOAD: {literal: x}}", "refused from every source"),
        ("environment: {API_KEY: {literal: x}}", "a secret does not belong"),
    ] {
        project.write("vis.yml", yaml);
        project.cli("check").exits(2).says(cause);
    }
    let utf16: Vec<u8> = "\u{feff}jail: {}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    project.write("vis.yml", utf16);
    project.cli("check").exits(2).says("UTF-16");
    project.write("vis.yml", b"jail: {}\n# caf\xe9\n");
    project.cli("check").exits(2).says("line 2: is not UTF-8");
}

#[test]
fn a_deny_that_cannot_be_what_was_meant_is_warned_of() {
    let project = Project::new();
    project.write(
        "vis.yml",
        "jail:\n  deny_exec:\n    - wget, curl\n  filesystem: {deny_read: [$HOME/key]}",
    );
    project
        .jailed("true")
        .exits(0)
        .says("vis.yml:3: jail.deny_exec[0] is one entry")
        .says("a plain $");
}

#[test]
fn an_error_shows_no_secret_and_no_control_character() {
    let project = Project::new();
    for yaml in [
        "environment:\n  API_TOKEN: hunter2",
        "environment:\n  API_TOKEN: {literal: hunter2}",
        "environment:\n  - API_TOKEN=hunter2",
        "environment:\n  A:\n    command: echo hunter2",
        "providers:\n  api_key: \"hunter2",
        "providers:\n  api_key: hunter2: x",
        "api_key: hunter2",
        "hunter2",
        "{providers: {key: hunter2}, jail: {enabled: 1}}",
        "jail:\n  network:\n    allowed_domains: [\"https://me:hunter2@a.test\"]",
        "jail:\n  network:\n    allowed_domains: [\"https://${SECRET}\"]",
        "jail:\n  network:\n    host_ports: [1]\n    allowed_domains: [\"${SECRET}.a.test\"]",
        "environment:\n  A: {command: [echo, \"${SECRET}\"]}",
        "\"\\e[2J\": 1",
        "environment:\n  A: {keychain: \"\\e[2J\"}",
    ] {
        project.write("vis.yml", yaml);
        let outcome = project
            .vis_jail(&["policy"])
            .env("SECRET", "hunter2")
            .env("CLICOLOR_FORCE", "1")
            .outcome();
        outcome.exits(2).keeps_quiet_about("hunter2").keeps_quiet_about("\x1b[2J");
    }
}

/// Runs vis-jail with 50 MB of memory. The time limit is generous, since it only tells a hang.
fn frugally(project: &Project, arguments: &str) -> Outcome {
    let started = Instant::now();
    let outcome = project
        .unjailed(&format!("ulimit -d 50000; exec {} {arguments}", crate::rig::binary().display()));
    assert!(started.elapsed() < Duration::from_secs(10), "{outcome:#?}");
    outcome
}

const NOT_FILES: [(&str, &str); 4] = [
    ("truncate -s 100M", "limit of 1 MiB"),
    ("mkfifo", "a pipe, not a regular file"),
    ("ln -s /dev/zero", "a "),
    ("ln -s nowhere", "No such file"),
];

#[test]
fn a_hostile_config_file_is_refused_cheaply() {
    let project = Project::new();
    for (make, cause) in NOT_FILES {
        project.unjailed(&format!("rm -f vis.yml; {make} vis.yml")).ok();
        frugally(&project, "check").exits(2).says("cannot read it").says(cause);
    }
    project.unjailed("rm vis.yml").ok();
    let level = |n: usize| format!("  a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(9));
    for (yaml, cause) in [
        (
            format!("tools:\n  a0: &a0 x\n{}", (0..30).map(level).collect::<String>()),
            "too many values",
        ),
        (
            format!("tools: [&a {}, {}]", "x".repeat(500_000), "*a,".repeat(100_000)),
            "too many values",
        ),
        (format!("tools: [{}]", "a,".repeat(500_000)), "too many values"),
        (format!("tools: {}{}", "[".repeat(65), "]".repeat(65)), "limit of 64 levels"),
        (format!("tools: {}", "[".repeat(500_000)), "limit"),
        (
            format!(
                "jail: {{filesystem: {{deny_read: [{}]}}}}",
                format!("'{}',", "{a,b}".repeat(8)).repeat(5000)
            ),
            "spelt out",
        ),
        ("tools: &a [*a]".into(), "its own anchor"),
        ((0..50_000).map(|n| format!("k{n}: 1\n")).collect(), "more than these 100 problems"),
    ] {
        project.write("vis.yml", yaml);
        frugally(&project, "check").exits(2).says(cause);
    }
}

#[test]
fn a_hostile_dotenv_file_is_skipped_cheaply() {
    let project = Project::new();
    project.write("vis.yml", "");
    for (make, cause) in NOT_FILES {
        project.unjailed(&format!("rm -f .env; {make} .env")).ok();
        frugally(&project, "run echo ran")
            .exits(0)
            .prints("ran")
            .says(".env is not loaded")
            .says(cause);
    }
    project.unjailed("rm .env").ok();
    project.write(
        ".env",
        format!("{}BIG={}\nLAST=1", "A='\nB\n".repeat(100_000), "x".repeat(200_000)),
    );
    frugally(&project, "run printenv LAST").exits(0).says("more lines are skipped");
}
