//! Any operations, through a draft and apply, give the tree that they give directly.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// So few names that operations meet.
fn path() -> impl Strategy<Value = String> {
    let name = prop::sample::select(&["a", "b", "c"][..]);
    prop::collection::vec(name, 1..4).prop_map(|names| names.join("/"))
}

fn operation() -> impl Strategy<Value = String> {
    let forms = [
        "echo N > P",
        "echo N >> P",
        r"printf '\0\377N' > P",
        ": > P",
        "truncate -s N000 P",
        "mkdir -p P",
        "mkdir -p P && echo N > P/a",
        "mkdir -p P/b && echo N > P/b/c",
        "rm P",
        "rm -r P",
        "rm -r P; mkdir P",
        "rm -r P; echo N > P",
        "mv -T P Q",
        "mv P t && mv -T Q P; mv -T t Q; rm -rf t",
        "cp -RT P t && mv -T t Q; rm -rf t",
        "ln -sfn nowhereN P",
        "rm -r P; ln -s /nowhere/N P",
        "chmod 7N0 P",
        "chmod go-rwx P",
    ];
    (prop::sample::select(forms.to_vec()), path(), path(), 0..8u8).prop_map(|(form, p, q, n)| {
        // Across file systems, `mv` finds out too late that a folder would move into itself.
        let form =
            if form.contains("Q") && (p.starts_with(&q) || q.starts_with(&p)) { ":" } else { form };
        form.replace('P', &p).replace('Q', &q).replace('N', &n.to_string())
    })
}

fn script(most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(operation(), 1..most).prop_map(|steps| {
        format!(
            "exec 2>/dev/null; {}; true",
            steps.iter().map(|it| format!("({it})")).collect::<Vec<_>>().join("; ")
        )
    })
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        cases: std::env::var("PROPTEST_CASES").map_or(32, |cases| cases.parse().unwrap()),
        ..Config::default()
    })]

    #[test]
    fn a_draft_lands_what_the_same_operations_do_directly(
        setup in script(25),
        runs in prop::collection::vec((script(15), prop::option::of(path())), 1..4),
        backend in prop::sample::select(&["namespaces", "bwrap"][..]),
    ) {
        let (project, direct) = (Project::on(backend), Project::new());
        project.unjailed(&setup).ok();
        direct.unjailed(&setup).ok();
        for (script, part) in &runs {
            let before = snapshot(&project.workspace);
            direct.unjailed(script).ok();
            drafted(&project, script).ok();
            prop_assert_eq!(snapshot(&project.workspace), before);
            if let Some(part) = part {
                let outcome = draft(&project, &["apply", "d", part]);
                prop_assert!(outcome.status.success() || outcome.stderr.contains("no change at"), "{outcome:?}");
            }
        }
        drafted(&project, "true").ok();
        draft(&project, &["apply", "d"]).prints("has been removed").ok();
        prop_assert_eq!(snapshot(&project.workspace), snapshot(&direct.workspace));
    }
}
