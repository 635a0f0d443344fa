//! Path patterns as Seatbelt's regular expressions, which match bytes.
//!
//! Only the syntax that every dialect shares is used: no `.`, no counts, and nothing special
//! inside brackets. Where bytes cannot say exactly what a pattern means, a denial matches more and
//! an exception matches less.

use std::os::unix::ffi::OsStrExt;

use super::sbpl::Filter;
use crate::policy::files::pattern::Segment;
use crate::policy::files::wildcard::{Token, Wildcard};

const ANY_NAME: &str = "/[^/]+";
/// At least one whole character beyond ASCII.
const BEYOND_ASCII: &[u8] = b"[^\x01-\x7f]+";

/// A pattern, with its names written as expressions.
#[derive(Clone)]
pub(super) struct Expression {
    /// What stands before, between and after its `**`.
    runs: Vec<Vec<u8>>,
    /// How many names those hold.
    pub names: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// The names after this many match in either case: most volumes ignore case, and a file that
    /// is being created is judged as the command spells it.
    Denial {
        exact_names: usize,
    },
    Exception,
}

/// Which paths count, given one that the pattern matches.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    Itself,
    Inside,
    Both,
}

/// How many names the `**` of a pattern stand for, together.
#[derive(Clone, Copy)]
pub(super) enum Span {
    Exactly(usize),
    AtMost(usize),
    AtLeast(usize),
}

impl Expression {
    pub(super) fn new(segments: &[Segment], purpose: Purpose) -> Self {
        let (mut runs, mut run, mut names) = (Vec::new(), Vec::new(), 0);
        for (place, segment) in segments.iter().enumerate() {
            let widens = matches!(purpose, Purpose::Denial { exact_names } if place >= exact_names);
            let name = match segment {
                Segment::Name(name) => text(name.as_bytes(), widens),
                Segment::Wildcard(wildcard) => choices(wildcard, widens),
                Segment::AnyDepth => {
                    runs.push(std::mem::take(&mut run));
                    continue;
                }
            };
            run.extend([b"/", &name[..]].concat());
            names += 1;
        }
        runs.push(run);
        Self { runs, names }
    }

    /// How many `**` it has.
    pub(super) fn gaps(&self) -> usize {
        self.runs.len() - 1
    }

    pub(super) fn matching(&self, reach: Reach) -> Filter {
        anchored(self.runs.join(format!("({ANY_NAME})*").as_bytes()), reach)
    }

    /// What lies inside a match whose `**` have this span. One filter for each way to share it.
    pub(super) fn inside(&self, span: Span) -> Vec<Filter> {
        let (Span::Exactly(names) | Span::AtMost(names) | Span::AtLeast(names)) = span;
        let mut ways = vec![(self.runs[0].clone(), names)];
        for (place, run) in self.runs.iter().enumerate().skip(1) {
            let is_last = place == self.gaps();
            let gap = |taken: usize| match span {
                Span::AtLeast(_) => format!("{}({ANY_NAME})*", ANY_NAME.repeat(taken)),
                Span::AtMost(_) if is_last => format!("({ANY_NAME})?").repeat(taken),
                _ => ANY_NAME.repeat(taken),
            };
            let longer = ways.iter().flat_map(|(start, left)| {
                let choices = if is_last { *left..=*left } else { 0..=*left };
                choices
                    .map(move |taken| ([start, gap(taken).as_bytes(), run].concat(), left - taken))
            });
            ways = longer.collect();
        }
        ways.retain(|(_, left)| *left == 0 || matches!(span, Span::AtMost(_)));
        ways.into_iter().map(|(body, _)| anchored(body, Reach::Inside)).collect()
    }
}

fn anchored(body: Vec<u8>, reach: Reach) -> Filter {
    let end = match reach {
        Reach::Itself => "$",
        Reach::Inside => "/",
        Reach::Both => "(/|$)",
    };
    Filter::Value("regex", [b"^", &body[..], end.as_bytes()].concat())
}

fn text(bytes: &[u8], either_case: bool) -> Vec<u8> {
    let spell = |&byte: &u8| match byte {
        _ if either_case && byte.is_ascii_alphabetic() => {
            vec![b'[', byte.to_ascii_lowercase(), byte.to_ascii_uppercase(), b']']
        }
        _ if br"\.^$*+?()[]{}|".contains(&byte) => vec![b'\\', byte],
        _ => vec![byte],
    };
    bytes.iter().flat_map(spell).collect()
}

fn choices(wildcard: &Wildcard, widens: bool) -> Vec<u8> {
    let spell = |token: &Token| match token {
        Token::Text(plain) => text(plain.as_bytes(), widens),
        Token::AnyText => b"[^/]*".into(),
        Token::AnyCharacter => class(true, &[], widens),
        Token::Class { negated, ranges } => class(*negated, ranges, widens),
    };
    one_of(wildcard.alternatives.iter().map(|it| it.iter().flat_map(spell).collect()).collect())
}

fn class(negated: bool, ranges: &[(char, char)], widens: bool) -> Vec<u8> {
    let has =
        |byte: u8| ranges.iter().any(|&(a, z)| (a..=z).contains(&char::from(byte))) != negated;
    let fits = |&byte: &u8| {
        let in_either_case = has(byte.to_ascii_lowercase()) || has(byte.to_ascii_uppercase());
        if widens && !negated { in_either_case } else { has(byte) }
    };
    let members = (1..=0x7f).filter(|&byte| byte != b'/').filter(fits);
    let (special, plain): (Vec<u8>, Vec<u8>) = members.partition(|byte| br"-[\]^".contains(byte));

    let mut alternatives: Vec<_> = special.iter().map(|byte| text(&[*byte], false)).collect();
    let runs = plain.chunk_by(|a, b| a + 1 == *b).flat_map(|run| match run {
        [first, _, .., last] => vec![*first, b'-', *last],
        short => short.into(),
    });
    if !plain.is_empty() {
        alternatives.push((*b"[").into_iter().chain(runs).chain(*b"]").collect());
    }
    if widens && (negated || ranges.iter().any(|(_, last)| !last.is_ascii())) {
        alternatives.push(BEYOND_ASCII.into());
    }
    one_of(alternatives)
}

fn one_of(mut alternatives: Vec<Vec<u8>>) -> Vec<u8> {
    let may_be_empty = alternatives.iter().any(Vec::is_empty);
    alternatives.retain(|alternative| !alternative.is_empty());
    match alternatives.as_slice() {
        // No real path has an empty name.
        [] if !may_be_empty => b"//".into(),
        [] => Vec::new(),
        [only] if !may_be_empty => only.clone(),
        _ => {
            let end = if may_be_empty { ")?" } else { ")" };
            [b"(", &alternatives.join(&b'|')[..], end.as_bytes()].concat()
        }
    }
}
