//! The matcher agrees with one that works on the pattern's text and tries every way.
#![no_main]

use std::collections::BTreeSet;

use vis_jail::fuzzing::wildcard;
use vis_jail_fuzz::{WILDCARD_WORDS, spelt, spelt_text};

type Places = BTreeSet<usize>;

/// Reads a valid pattern, and gives the places in the name at which a match of it can end.
fn ends(pattern: &mut &[char], name: &[char], mut places: Places, nested: bool) -> Places {
    while let Some(&first) = pattern.first().filter(|it| !(nested && matches!(it, ',' | '}'))) {
        *pattern = &pattern[1..];
        let step = |fits: &dyn Fn(char) -> bool| {
            places
                .iter()
                .filter(|&&at| name.get(at).is_some_and(|&it| fits(it)))
                .map(|at| at + 1)
                .collect()
        };
        places = match first {
            '*' => places.first().into_iter().flat_map(|&from| from..=name.len()).collect(),
            '?' => step(&|_| true),
            '[' => step(&class(pattern)),
            '{' => {
                let mut all = Places::new();
                loop {
                    all.extend(ends(pattern, name, places.clone(), true));
                    if pattern.split_off_first() == Some(&'}') {
                        break all;
                    }
                }
            }
            _ => {
                let plain = unescaped(first, pattern);
                step(&|it| it == plain)
            }
        };
    }
    places
}

fn unescaped(first: char, rest: &mut &[char]) -> char {
    if first == '\\' { *rest.split_off_first().unwrap() } else { first }
}

fn class(pattern: &mut &[char]) -> impl Fn(char) -> bool + use<> {
    let negated = matches!(pattern[0], '!' | '^');
    *pattern = &pattern[negated.into()..];
    let mut ranges = Vec::new();
    while pattern[0] != ']' || ranges.is_empty() {
        let first = unescaped(*pattern.split_off_first().unwrap(), pattern);
        ranges.push(match **pattern {
            ['-', last, ..] if last != ']' => {
                *pattern = &pattern[2..];
                first..=unescaped(last, pattern)
            }
            _ => first..=first,
        });
    }
    *pattern = &pattern[1..];
    move |it| ranges.iter().any(|range| range.contains(&it)) != negated
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut parts = data.split(|&byte| byte == b'/');
    let pattern = spelt_text(parts.next().unwrap(), &WILDCARD_WORDS);
    let Some(matches) = wildcard(&pattern, true) else { return };
    let without_braces = wildcard(&pattern, false);
    for name in parts.map(|part| spelt(part, &WILDCARD_WORDS)) {
        let matched = matches(&name);
        if !pattern.contains('{') {
            assert_eq!(without_braces.as_ref().unwrap()(&name), matched);
        }
        let Ok(name) = String::from_utf8(name) else { continue };
        let [tokens, letters] = [&pattern, &name].map(|it| it.chars().collect::<Vec<_>>());
        let expected = ends(&mut &tokens[..], &letters, [0].into(), false).contains(&letters.len());
        assert_eq!(matched, expected, "{pattern:?} and {name:?}");

        let escaped: String = name.chars().flat_map(|it| ['\\', it]).collect();
        assert!(wildcard(&format!("*{escaped}*"), true).unwrap()(name.as_bytes()));
    }
});
