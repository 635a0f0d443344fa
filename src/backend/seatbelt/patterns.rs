//! Deny lists as filters.
//!
//! A list denies a path if its last pattern to match that path, or to match one folder above it,
//! is no exception. A filter sees only the whole path, so where an exception could match the same
//! folder as a denial, the two are compared at each depth in turn.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::expression::{Expression, Purpose, Reach, Span};
use super::sbpl::Filter;
use crate::policy::files::denies::{Denial, DenyRule};
use crate::policy::files::pattern::Segment;
use crate::policy::files::rules::FileRules;

/// A folder that lies deeper under a `**` than this stays denied, whatever the exceptions say.
pub(super) const DEEPEST_EXCEPTION: usize = 8;
/// So does one whose patterns have more `**` than this, since the ways to match them multiply.
const MOST_GAPS: usize = 3;

/// One pattern of a list, from the root down.
pub(super) struct Line<'a> {
    rule: &'a DenyRule,
    segments: Vec<Segment>,
}

/// Each list as it is written, and again from wherever a link on its way leads.
pub(super) fn lists(rules: &FileRules) -> Vec<Vec<Line<'_>>> {
    let denies = &rules.denies;
    let written = denies.rules.iter().map(|rule| (rule, &rule.pattern.value.segments[..]));
    let mut starts = vec![(Path::new("/"), written.collect::<Vec<_>>())];
    for (folder, positions) in &rules.aliases {
        starts.extend(positions.iter().map(|at| (&**folder, denies.remaining(at).collect())));
    }
    starts.sort_by_key(|(folder, _)| *folder);
    let lists = starts.iter().flat_map(|(folder, patterns)| {
        patterns.chunk_by(|(a, _), (b, _)| a.list == b.list).map(|list| {
            let line = |&(rule, rest): &(_, &[Segment])| Line {
                rule,
                segments: [&names(folder)[..], rest].concat(),
            };
            list.iter().map(line).collect()
        })
    });
    lists.collect()
}

/// What each pattern of a list denies, given the exceptions after it.
pub(super) fn filters<'a>(
    list: &'a [Line<'a>],
    rules: &'a FileRules,
) -> impl Iterator<Item = (Denial, Vec<Filter>)> {
    list.iter().enumerate().filter(|(_, line)| !line.is_exception()).map(|(place, line)| {
        let later = list[place..].iter().filter(|it| it.is_exception() && it.may_meet(line));
        (line.rule.denial, line.filters(&later.collect::<Vec<_>>(), rules))
    })
}

/// A path with all that is under it, whether or not it exists, and however it is capitalised.
pub(super) fn tree(path: &Path, rules: &FileRules) -> Vec<Filter> {
    let any_case = Expression::new(&names(path), denial_at(path, rules)).matching(Reach::Both);
    vec![Filter::of("literal", path), Filter::of("subpath", path), any_case]
}

/// A grant matches in one spelling only, so the way to the outermost one needs no other.
fn denial_at(path: &Path, rules: &FileRules) -> Purpose {
    let is_granted =
        |above: &&Path| rules.grants.get(*above).is_some_and(|it| it.access().is_some());
    let root = path.ancestors().filter(is_granted).last();
    Purpose::Denial { exact_names: root.map_or(0, |root| names(root).len()) }
}

fn names(path: &Path) -> Vec<Segment> {
    path.iter().skip(1).map(|name| Segment::Name(name.into())).collect()
}

impl Line<'_> {
    pub(super) fn is_exception(&self) -> bool {
        self.rule.pattern.value.exception
    }

    /// The part before the first wildcard.
    pub(super) fn fixed_prefix(&self) -> PathBuf {
        crate::policy::files::pattern::fixed_prefix(&self.segments)
    }

    fn filters(&self, exceptions: &[&Self], rules: &FileRules) -> Vec<Filter> {
        let prefix = self.fixed_prefix();
        let denial = Expression::new(&self.segments, denial_at(&prefix, rules));
        if exceptions.is_empty() && !self.rule.pattern.value.folders_only {
            return match names(&prefix) == self.segments {
                true => tree(&prefix, rules),
                false => vec![denial.matching(Reach::Both)],
            };
        }
        let excepted = exceptions.iter().map(|exception| {
            exception.itself(&Expression::new(&exception.segments, Purpose::Exception))
        });
        let mut filters = vec![self.itself(&denial).unless(excepted)];
        if exceptions.is_empty() || denial.gaps() > MOST_GAPS {
            filters.push(denial.matching(Reach::Inside));
            return filters;
        }
        for span in 0..=if denial.gaps() == 0 { 0 } else { DEEPEST_EXCEPTION } {
            let excepted = exceptions.iter().flat_map(|it| it.inside_at(denial.names + span));
            filters.push(Filter::any(denial.inside(Span::Exactly(span))).unless(excepted));
        }
        filters.extend(denial.inside(Span::AtLeast(DEEPEST_EXCEPTION + 1)));
        filters
    }

    fn itself(&self, expression: &Expression) -> Filter {
        let folder = self.rule.pattern.value.folders_only.then(|| Filter::is_a("DIRECTORY"));
        Filter::all([expression.matching(Reach::Itself)].into_iter().chain(folder))
    }

    /// The paths whose folder at this depth the exception matches.
    fn inside_at(&self, depth: usize) -> Vec<Filter> {
        let (segments, span): (_, fn(usize) -> Span) = match self.segments.split_last() {
            Some((Segment::AnyDepth, above)) => (above, Span::AtMost),
            _ => (&self.segments[..], Span::Exactly),
        };
        let exception = Expression::new(segments, Purpose::Exception);
        let left = depth.checked_sub(exception.names).filter(|_| exception.gaps() <= MOST_GAPS);
        left.map(|left| exception.inside(span(left))).unwrap_or_default()
    }

    /// False only if no path can match both, going by how they begin and end.
    fn may_meet(&self, other: &Self) -> bool {
        let is_fixed = |(a, b): &(&Segment, &Segment)| ![*a, *b].contains(&&Segment::AnyDepth);
        let agree = |pair: (&Segment, &Segment)| match pair {
            (Segment::Name(a), Segment::Name(b)) => a == b,
            (Segment::Name(name), Segment::Wildcard(wildcard))
            | (Segment::Wildcard(wildcard), Segment::Name(name)) => {
                wildcard.matches(name.as_bytes())
            }
            _ => true,
        };
        let (ours, theirs) = (self.segments.iter(), other.segments.iter());
        ours.clone().zip(theirs.clone()).take_while(is_fixed).all(agree)
            && ours.rev().zip(theirs.rev()).take_while(is_fixed).all(agree)
    }
}
