//! Wildcards within one file name. Matching needs no compilation, so a launch pays nothing for it.

use std::iter::Peekable;
use std::str::Chars;

use serde::{Deserialize, Serialize};

/// Braces may spell out this many names in one segment.
const MOST_ALTERNATIVES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Token {
    Text(String),
    AnyCharacter,
    AnyText,
    Class { negated: bool, ranges: Vec<(char, char)> },
}

/// A file name with `*`, `?`, `[a-z]` or `{a,b}` in it. Braces are spelt out as alternatives.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Wildcard {
    pub alternatives: Vec<Vec<Token>>,
}

impl Wildcard {
    /// Gitignore syntax has no braces, so there they are plain text.
    pub(crate) fn parse(text: &str, braces: bool) -> Result<Self, String> {
        let mut characters = text.chars().peekable();
        let alternatives = sequence(&mut characters, braces.then_some(0))?;
        Ok(Self { alternatives })
    }

    /// The one name that this matches, if it has no wildcard.
    pub(crate) fn plain(&self) -> Option<&str> {
        match self.alternatives.as_slice() {
            [tokens] => match tokens.as_slice() {
                [Token::Text(name)] => Some(name),
                _ => None,
            },
            _ => None,
        }
    }

    pub(crate) fn matches(&self, name: &[u8]) -> bool {
        self.alternatives.iter().any(|tokens| could_match(tokens, name) && matches(tokens, name))
    }
}

type Characters<'a> = Peekable<Chars<'a>>;

/// Reads to the end, or inside braces to the next `,` or `}`.
fn sequence(characters: &mut Characters, depth: Option<u8>) -> Result<Vec<Vec<Token>>, String> {
    let ends = |next: &char| depth > Some(0) && matches!(next, ',' | '}');
    let mut alternatives = vec![Vec::new()];
    while let Some(character) = characters.next_if(|next| !ends(next)) {
        let token = match (character, depth) {
            ('*', _) => Token::AnyText,
            ('?', _) => Token::AnyCharacter,
            ('[', _) => class(characters)?,
            ('\\', _) => Token::Text(characters.next().ok_or("it ends in a backslash")?.into()),
            ('{', Some(depth)) => {
                alternatives = with_each(&alternatives, &choices(characters, depth)?)?;
                continue;
            }
            (other, _) => Token::Text(other.into()),
        };
        alternatives.iter_mut().for_each(|tokens| append(tokens, &token));
    }
    Ok(alternatives)
}

fn choices(characters: &mut Characters, depth: u8) -> Result<Vec<Vec<Token>>, String> {
    if depth == 8 {
        return Err("its braces are nested too deeply".into());
    }
    let mut choices = Vec::new();
    loop {
        choices.extend(sequence(characters, Some(depth + 1))?);
        match characters.next() {
            Some('}') => return Ok(choices),
            Some(_) => {}
            None => return Err("a `{` is not closed before the next `/` or the end".into()),
        }
    }
}

fn with_each(heads: &[Vec<Token>], tails: &[Vec<Token>]) -> Result<Vec<Vec<Token>>, String> {
    if heads.len() * tails.len() > MOST_ALTERNATIVES {
        return Err(format!("its braces spell out more than {MOST_ALTERNATIVES} names"));
    }
    let join = |head: &Vec<Token>, tail: &Vec<Token>| {
        let mut tokens = head.clone();
        tail.iter().for_each(|token| append(&mut tokens, token));
        tokens
    };
    Ok(heads.iter().flat_map(|head| tails.iter().map(move |tail| join(head, tail))).collect())
}

fn append(tokens: &mut Vec<Token>, token: &Token) {
    match (tokens.last_mut(), token) {
        (Some(Token::Text(text)), Token::Text(more)) => text.push_str(more),
        (Some(Token::AnyText), Token::AnyText) => {}
        _ => tokens.push(token.clone()),
    }
}

fn class(characters: &mut Characters) -> Result<Token, String> {
    const UNCLOSED: &str = "a `[` is not closed; write `\\[` for the character itself";
    let negated = characters.next_if(|next| matches!(next, '!' | '^')).is_some();
    let mut ranges = Vec::new();
    loop {
        let first = match characters.next().ok_or(UNCLOSED)? {
            ']' if !ranges.is_empty() => return Ok(Token::Class { negated, ranges }),
            '[' if characters.peek() == Some(&':') => {
                return Err("named classes are not supported; write a range such as [0-9]".into());
            }
            '\\' => characters.next().ok_or(UNCLOSED)?,
            other => other,
        };
        let mut ahead = characters.clone();
        let last = match (ahead.next(), ahead.next()) {
            (Some('-'), Some(last)) if last != ']' => {
                *characters = ahead;
                if last == '\\' { characters.next().ok_or(UNCLOSED)? } else { last }
            }
            _ => first,
        };
        if last < first {
            return Err(format!("the range {first}-{last} runs backwards"));
        }
        ranges.push((first, last));
    }
}

/// Turns most names away on one byte, which keeps many patterns as cheap as one.
fn could_match(tokens: &[Token], name: &[u8]) -> bool {
    match tokens {
        [Token::Text(text), ..] => text.as_bytes().first() == name.first(),
        [.., Token::Text(text)] => text.as_bytes().last() == name.last(),
        _ => true,
    }
}

/// Only the latest `*` is ever retried, so the time is at most the product of the two lengths.
fn matches(mut tokens: &[Token], mut name: &[u8]) -> bool {
    let mut retry = None;
    loop {
        let rest = match tokens.first() {
            None if name.is_empty() => return true,
            None => None,
            Some(Token::AnyText) if tokens.len() == 1 => return true,
            Some(Token::AnyText) => {
                retry = Some((tokens, name));
                Some(name)
            }
            Some(Token::Text(text)) => name.strip_prefix(text.as_bytes()),
            Some(Token::AnyCharacter) => split_character(name).map(|(_, rest)| rest),
            Some(Token::Class { negated, ranges }) => split_character(name)
                .filter(|(found, _)| {
                    ranges.iter().any(|(a, z)| (a..=z).contains(&found)) != *negated
                })
                .map(|(_, rest)| rest),
        };
        (tokens, name) = match (rest, retry) {
            (Some(rest), _) => (&tokens[1..], rest),
            (None, Some((star, from))) => match split_character(from) {
                Some((_, rest)) => (star, rest),
                None => return false,
            },
            (None, None) => return false,
        };
    }
}

/// A byte that is not UTF-8 counts as one character.
fn split_character(name: &[u8]) -> Option<(char, &[u8])> {
    let start = name[..name.len().min(4)].utf8_chunks().next()?;
    Some(match start.valid().chars().next() {
        Some(character) => (character, &name[character.len_utf8()..]),
        None => (char::REPLACEMENT_CHARACTER, &name[1..]),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn names_match_by_character() {
        for (pattern, name, expected) in [
            ("?.txt", "é.txt".as_bytes(), true),
            ("??.txt", "é.txt".as_bytes(), false),
            (".env*", b".env\xff\n", true),
            ("[!a]", b"\xff", true),
            ("*.{pem,k{e,}y}", b"a.ky", true),
            (r"\[id\]", b"[id]", true),
            ("[]-]", b"-", true),
            (r"[A-\]]", b"]", true),
        ] {
            let wildcard = Wildcard::parse(pattern, true).unwrap();
            assert_eq!(wildcard.matches(name), expected, "{pattern}");
        }
    }

    #[test]
    fn malformed_and_explosive_wildcards_are_refused() {
        for pattern in ["[a", "{a,b", "[z-a]", "a\\", &"{a,b}".repeat(9), &"{".repeat(100)] {
            assert!(Wildcard::parse(pattern, true).is_err(), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]
        #[test]
        fn agrees_with_globset(
            pattern in r"(a|b|\.|\*a|\?|\[a-b\]|\[!a\]|\{a,b\*\}){1,5}\*?",
            names in prop::collection::vec("[abc.]{1,6}", 50),
        ) {
            prop_assume!(globset::Glob::new(&pattern).is_ok());
            let reference = globset::Glob::new(&pattern).unwrap().compile_matcher();
            let wildcard = Wildcard::parse(&pattern, true).unwrap();
            for name in names.iter().filter(|name| !name.ends_with('.')) {
                prop_assert_eq!(wildcard.matches(name.as_bytes()), reference.is_match(name));
            }
        }
    }
}
