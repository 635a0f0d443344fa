//! For any grants and patterns, the profile decides as the policy does.

use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::evaluator::{Object, Sandbox};
use crate::backend::seatbelt::patterns::DEEPEST_EXCEPTION;
use crate::backend::seatbelt::{Places, profile};
use crate::plan::layout::Layout;
use crate::policy::files::denies::Denial;
use crate::policy::files::rules::{Cause, FileRules, Granted, Supply};
use crate::policy::files::{Access, PathPattern};
use crate::policy::{Origin, Policy, Sourced};

const ROOT: &str = "/w \"x\")[1]\n(é\\";
const NAMES: &[&str] = &["a", "b", "ab", "a.b", "\"", "[a]", "a\n", "\\", "^", "-", "(a|b)", "$"];
/// Case and characters of several bytes, for which a profile may deny more.
const INEXACT_NAMES: &[&str] = &["a", "b", "A", "aB", "é", "éé", "aé", "É"];
const WILDCARDS: &[&str] = &[
    "**", "**", "**", "*", "a", "b", "a*", "*b", "?", "??", "a.b", "a?", "\"", r"\[a\]", "[a]",
    "[!a]", "a\n", r"\\", r"[\\^-]", "[]-a]", "[!\"-^]", "(a|b)", "$", "{a,b}", "a{,b}", "{*b,$}",
];
const INEXACT_WILDCARDS: &[&str] =
    &["**", "*", "a", "A", "?", "??", "é", "[é]", "[!é]", "[!a]", "a?"];

#[derive(Clone, Debug)]
struct Case {
    grants: Vec<(PathBuf, Supply)>,
    /// The denial, whether it is in gitignore syntax, and the lines.
    lists: Vec<(Denial, bool, Vec<String>)>,
    limits: Vec<(PathBuf, Denial)>,
    /// A link, and the folder that it leads to.
    aliases: Vec<(PathBuf, PathBuf)>,
    paths: Vec<PathBuf>,
}

fn cases(names: &'static [&str], wildcards: &'static [&str]) -> impl Strategy<Value = Case> {
    use prop::collection::vec;
    let name = move || prop_oneof![select(names), select(&names[..2])];
    let path = move |depth| {
        vec(name(), 1..=depth)
            .prop_map(|names| [ROOT].into_iter().chain(names).collect::<PathBuf>())
    };
    let denial = || select(&[Denial::Read, Denial::Write][..]);
    let supplies = [Access::ReadOnly, Access::ReadWrite].map(Supply::Host);
    let supplies = [&supplies[..], &[Supply::Private("/state/home".into())]].concat();
    let segment = prop_oneof![select(wildcards), select(&wildcards[..6])];
    let line = (select(&["", "!"][..]), vec(segment, 1..=3), select(&["", "", "/"][..]));
    let line = line.prop_map(|(not, segments, end)| format!("{not}{}{end}", segments.join("/")));
    let parts = (
        vec((path(2), select(supplies)), 0..3),
        vec((denial(), any::<bool>(), vec(line, 1..5)), 0..3),
        vec((path(3), denial()), 0..2),
        vec((path(1), path(2)), 0..2),
        vec(path(5), 1..80),
    );
    parts.prop_map(|(grants, lists, limits, aliases, paths)| Case {
        grants,
        lists,
        limits,
        aliases,
        paths,
    })
}

impl Case {
    fn rules(&self) -> FileRules {
        let mut rules = FileRules::default();
        let workspace = (ROOT.into(), Supply::Host(Access::ReadWrite));
        for (path, what) in [workspace].into_iter().chain(self.grants.clone()) {
            rules.grants.insert(path, Granted { what, label: Sourced::default() });
        }
        for (denial, is_gitignore, lines) in &self.lists {
            let parse = |line: &String| match is_gitignore {
                true => PathPattern::parse_gitignore(line, ROOT.as_ref()).unwrap().unwrap(),
                false => PathPattern::parse(line, ROOT.as_ref(), "/h".as_ref()).unwrap(),
            };
            let list = lines.iter().map(|line| Sourced::new(parse(line), Origin::BuiltIn));
            rules.denies.add("deny", *denial, &list.collect());
        }
        for (path, denial) in &self.limits {
            rules.limit(path.clone(), *denial, Cause::Other("a test", Origin::BuiltIn));
        }
        // As the scan does: a denied link denies its target, and patterns carry on from there.
        for (link, folder) in &self.aliases {
            let at = rules.denies.follow(rules.denies.start(), link, true);
            if let Some(rule) = at.rule {
                let denial = rules.denies.rules[rule].denial;
                rules.limit(folder.clone(), denial, Cause::Link { rule, link: link.clone() });
            }
            rules.aliases.entry(folder.clone()).or_default().push(at.next);
        }
        rules
    }
}

fn sandbox(rules: &FileRules) -> Sandbox {
    let places = Places {
        private: vec!["/state/tmp".into()],
        temp_link: "/tmp/link".into(),
        supplied: "/state/supplied".into(),
        program: "/bin/vis-jail".into(),
        keychains: Vec::new(),
    };
    let profile = profile(&Policy::default(), rules, &Layout::default(), &places, 1).unwrap();
    let (text, parameters) = profile.with_parameters();
    assert!(!text.contains("\"x\")"), "a path is part of the text");
    let sandbox = Sandbox::new(&text, &parameters);
    assert!(sandbox.is_same_as(&Sandbox::new(&profile.to_text(), &[])), "`render` differs");
    sandbox
}

/// Every way to read must agree, and so must every way to write.
pub(super) fn access(sandbox: &Sandbox, path: &Path, is_folder: bool) -> Option<Access> {
    let object = Object::File(path, if is_folder { "DIRECTORY" } else { "REGULAR-FILE" });
    let verdict = |operations: &[&str]| {
        let verdicts: Vec<_> = operations.iter().map(|it| sandbox.allows(it, object)).collect();
        assert!(verdicts.iter().all(|it| *it == verdicts[0]), "{operations:?} on {object:?}");
        verdicts[0]
    };
    let reads = verdict(&["file-read-data", "file-read-xattr", "process-exec"]);
    let writes = verdict(&["file-write-data", "file-write-create", "file-link"]);
    assert_eq!(sandbox.allows("file-clone", object), reads && !is_folder, "{object:?}");
    assert!(writes || !sandbox.allows("file-write-unlink", object), "{object:?} can be removed");
    assert!(reads || !writes, "{object:?} can only be written");
    reads.then_some(if writes { Access::ReadWrite } else { Access::ReadOnly })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7), cases: 100, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn the_profile_agrees_with_the_policy(case in cases(NAMES, WILDCARDS), is_folder: bool) {
        let rules = case.rules();
        let sandbox = sandbox(&rules);
        for path in &case.paths {
            let expected = rules.decide(path, is_folder).access;
            prop_assert_eq!(access(&sandbox, path, is_folder), expected, "{:?}", path);
        }
    }

    #[test]
    fn the_profile_never_allows_more(case in cases(INEXACT_NAMES, INEXACT_WILDCARDS), is_folder: bool) {
        let rules = case.rules();
        let sandbox = sandbox(&rules);
        for path in &case.paths {
            let most = rules.decide(path, is_folder).access;
            prop_assert!(access(&sandbox, path, is_folder) <= most, "{:?}", path);
        }
    }
}

fn denying(lines: &[&str]) -> FileRules {
    let lists = vec![(Denial::Read, false, lines.iter().map(|&line| line.into()).collect())];
    Case { grants: vec![], lists, limits: vec![], aliases: vec![], paths: vec![] }.rules()
}

fn can_read(sandbox: &Sandbox, path: &str) -> bool {
    access(sandbox, &Path::new(ROOT).join(path), false).is_some()
}

#[test]
fn a_denial_holds_in_any_case_and_an_exception_in_one() {
    let sandbox = sandbox(&denying(&["**/.env*", "!**/.env.example", "keys/id"]));
    assert!(can_read(&sandbox, "a/.env.example") && can_read(&sandbox, "keys/id.pub"));
    for path in ["a/.ENV", "a/.Env.example", "KEYS/Id"] {
        assert!(!can_read(&sandbox, path), "{path}");
    }
}

#[test]
fn a_folder_too_deep_for_its_exception_stays_denied() {
    let sandbox = sandbox(&denying(&["**/secret*", "!**/secret-recipes"]));
    let at = |depth, name| format!("{}{name}/file", "d/".repeat(depth));
    assert!(can_read(&sandbox, &at(DEEPEST_EXCEPTION, "secret-recipes")));
    assert!(!can_read(&sandbox, &at(DEEPEST_EXCEPTION + 1, "secret-recipes")));
    assert!((0..30).all(|depth| !can_read(&sandbox, &at(depth, "secrets"))));
    assert!(can_read(&sandbox, &at(30, "recipes")));
}

#[test]
fn an_expression_longer_than_a_string_renders_in_parts() {
    let name = "x".repeat(250);
    let sandbox = sandbox(&denying(&[&format!("**/{name}/{name}")]));
    assert!(!can_read(&sandbox, &format!("{name}/{name}")) && can_read(&sandbox, &name));
}
