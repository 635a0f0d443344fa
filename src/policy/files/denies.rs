//! All deny patterns as one automaton over path segments, so that one walk serves them all.

use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::pattern::Segment;
use super::{DenyList, PathPattern};
use crate::policy::Sourced;

/// What is withheld. Denying a read also denies a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Denial {
    Write,
    Read,
}

#[derive(Clone, Debug)]
pub(crate) struct DenyRule {
    pub pattern: Sourced<PathPattern>,
    pub denial: Denial,
    /// The key that the pattern was written under.
    pub key: &'static str,
    pub list: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Denies {
    pub rules: Vec<DenyRule>,
}

/// A rule, and how many of its segments have been matched.
type Progress = (usize, usize);

/// How far each pattern has come on the way to some folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    progress: Arc<[Progress]>,
    /// A name that no segment matches leaves this position as it is.
    settled: bool,
    pub fingerprint: u64,
}

/// What one more name does to a position.
#[derive(Clone, Debug)]
pub(crate) struct Advance {
    /// The strongest rule that denies the name.
    pub rule: Option<usize>,
    pub next: Position,
}

impl Denies {
    pub(crate) fn add(&mut self, key: &'static str, denial: Denial, patterns: &DenyList) {
        let list = self.rules.len();
        for pattern in patterns {
            let mut pattern = pattern.clone();
            // `!**/.env.example` takes back one name that the list denies. It is not meant for
            // what a folder of that name holds, as `!**/fixtures` is.
            if let [.., Segment::AnyDepth, Segment::Name(name), Segment::AnyDepth] =
                &pattern.value.segments[..]
                && pattern.value.exception
                && !pattern.value.to_string().ends_with('*')
                && self.rules[list..]
                    .iter()
                    .filter_map(|it| it.pattern.value.segments.last())
                    .any(|last| fits(last, name))
            {
                pattern.value.segments.pop();
            }
            self.rules.push(DenyRule { pattern, denial, key, list });
        }
    }

    /// Where the root folder stands.
    pub(crate) fn start(&self) -> Advance {
        self.settle((0..self.rules.len()).map(|rule| (rule, 0)), true)
    }

    /// Whether the name means anything to a pattern. Nearly every name in a walk stops here.
    pub(crate) fn concerns(&self, at: &Position, name: &OsStr) -> bool {
        at.progress.iter().any(|&(rule, done)| match &self.segments(rule)[done..] {
            [Segment::AnyDepth] => true,
            [segment, ..] => fits(segment, name),
            [] => false,
        })
    }

    pub(crate) fn advance(&self, at: &Position, name: &OsStr, is_folder: bool) -> Advance {
        if at.settled && !self.concerns(at, name) {
            return Advance { rule: None, next: at.clone() };
        }
        let moved =
            at.progress.iter().filter_map(|&(rule, done)| match &self.segments(rule)[done] {
                Segment::AnyDepth => Some((rule, done)),
                segment => fits(segment, name).then_some((rule, done + 1)),
            });
        self.settle(moved, is_folder)
    }

    /// Follows a relative or absolute path. A rule that denies a folder on the way stays in force.
    pub(crate) fn follow(&self, mut at: Advance, path: &Path, is_folder: bool) -> Advance {
        let mut names = super::names(path).peekable();
        while let Some(name) = names.next().filter(|_| !at.next.progress.is_empty()) {
            let step = self.advance(&at.next, name, is_folder || names.peek().is_some());
            at = Advance { rule: self.stronger(at.rule, step.rule), next: step.next };
        }
        at
    }

    pub(crate) fn rule_for(&self, path: &Path, is_folder: bool) -> Option<usize> {
        self.rules.first().and_then(|_| self.follow(self.start(), path, is_folder).rule)
    }

    pub(crate) fn stronger(&self, first: Option<usize>, second: Option<usize>) -> Option<usize> {
        let denial = |rule: Option<usize>| rule.map(|rule| self.rules[rule].denial);
        if denial(second) > denial(first) { second } else { first }
    }

    pub(crate) fn is_pending(&self, at: &Position) -> bool {
        at.progress.iter().any(|&(rule, _)| self.denies(rule))
    }

    /// The strongest rule that could still match something under this position.
    pub(crate) fn pending(&self, at: &Position) -> Option<usize> {
        let rules = at.progress.iter().map(|&(rule, _)| rule);
        rules.filter(|&rule| self.denies(rule)).max_by_key(|&rule| self.rules[rule].denial)
    }

    /// What is left of each pattern here, in the order of the rules.
    pub(crate) fn remaining(&self, at: &Position) -> impl Iterator<Item = (&DenyRule, &[Segment])> {
        at.progress.iter().map(|&(rule, done)| (&self.rules[rule], &self.segments(rule)[done..]))
    }

    /// The position as it matters where nothing can be written anyway.
    pub(crate) fn for_reading(&self, at: &Position) -> Position {
        let reads = |&&(rule, _): &&Progress| self.rules[rule].denial == Denial::Read;
        self.settle(at.progress.iter().filter(reads).copied(), true).next
    }

    /// The position without the patterns that are already inside a `**`.
    pub(crate) fn anchored(&self, at: &Position) -> Position {
        let keeps = |&&(rule, done): &&Progress| {
            !self.denies(rule) || !self.segments(rule)[..=done].contains(&Segment::AnyDepth)
        };
        self.settle(at.progress.iter().filter(keeps).copied(), true).next
    }

    /// The only names that matter here, unless a wildcard means that the folder must be listed.
    pub(crate) fn fixed_names(&self, at: &Position) -> Option<Vec<&OsStr>> {
        let denying = at.progress.iter().filter(|&&(rule, _)| self.denies(rule));
        let names = denying.map(|&(rule, done)| match &self.segments(rule)[done] {
            Segment::Name(name) => Some(name.as_os_str()),
            _ => None,
        });
        let mut names: Vec<_> = names.collect::<Option<_>>()?;
        names.sort_unstable();
        names.dedup();
        Some(names)
    }

    /// Whether a match of this rule stays hidden wherever its folder is moved within `root`.
    pub(crate) fn matches_anywhere(&self, rule: usize, root: &Path) -> bool {
        let floats = |rule: &DenyRule| {
            let segments = &rule.pattern.value.segments;
            let mut above = super::names(root);
            let is_above =
                |it: &&Segment| matches!(it, Segment::Name(name) if Some(&**name) == above.next());
            matches!(
                segments[segments.iter().take_while(is_above).count()..],
                [Segment::AnyDepth, _]
            )
        };
        // A folder could be renamed into a later exception that looks at more than the last name.
        let DenyRule { list, denial, .. } = self.rules[rule];
        let mut exceptions =
            self.rules[rule..].iter().filter(|it| it.list == list && it.pattern.value.exception);
        denial == Denial::Read && floats(&self.rules[rule]) && exceptions.all(floats)
    }

    /// Whether some rule that matches at or under `path` would be escaped by moving its folder.
    pub(crate) fn ties_down(&self, path: &Path, root: &Path) -> bool {
        let is_fixed = |rule| self.denies(rule) && !self.matches_anywhere(rule, root);
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return false };
        (0..self.rules.len()).any(is_fixed)
            && self.follow(self.start(), parent, true).next.progress.iter().any(|&(rule, done)| {
                is_fixed(rule)
                    && match &self.segments(rule)[done..] {
                        [Segment::AnyDepth, _, ..] => path.is_dir(),
                        [Segment::AnyDepth] => true,
                        [segment, ..] => fits(segment, name),
                        [] => false,
                    }
            })
    }

    fn denies(&self, rule: usize) -> bool {
        !self.rules[rule].pattern.value.exception
    }

    fn segments(&self, rule: usize) -> &[Segment] {
        &self.rules[rule].pattern.value.segments
    }

    /// Lets each `**` match nothing too, and sets the finished patterns apart.
    fn settle(&self, moved: impl Iterator<Item = Progress>, is_folder: bool) -> Advance {
        let mut progress = Vec::new();
        for (rule, done) in moved {
            progress.push((rule, done));
            if self.segments(rule).get(done) == Some(&Segment::AnyDepth) {
                progress.push((rule, done + 1));
            }
        }
        progress.sort_unstable();
        progress.dedup();

        let (mut strongest, mut decided_list) = (None, None);
        for &(rule, done) in progress.iter().rev() {
            let DenyRule { pattern, list, .. } = &self.rules[rule];
            if done == pattern.value.segments.len()
                && (is_folder || !pattern.value.folders_only)
                && decided_list.replace(*list) != Some(*list)
                && self.denies(rule)
            {
                strongest = self.stronger(strongest, Some(rule));
            }
        }
        progress.retain(|&(rule, done)| done < self.segments(rule).len());
        let at_or_after_any_depth = |&(rule, done): &Progress| {
            self.segments(rule)[done.saturating_sub(1)..=done].contains(&Segment::AnyDepth)
        };
        let settled = progress.iter().all(at_or_after_any_depth);
        let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one(&progress);
        Advance {
            rule: strongest,
            next: Position { progress: progress.into(), settled, fingerprint },
        }
    }
}

impl Hash for Denies {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for DenyRule { pattern, denial, list, .. } in &self.rules {
            (&pattern.value, denial, list).hash(state);
        }
    }
}

fn fits(segment: &Segment, name: &OsStr) -> bool {
    match segment {
        Segment::Name(fixed) => fixed == name,
        Segment::Wildcard(wildcard) => wildcard.matches(name.as_bytes()),
        Segment::AnyDepth => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(patterns: impl Iterator<Item = PathPattern>) -> DenyList {
        patterns.map(|pattern| Sourced::new(pattern, Default::default())).collect()
    }

    fn denied(lists: &[&[&str]], path: &str) -> bool {
        let parse =
            |text: &&str| PathPattern::parse(text, "/p[1]".as_ref(), "/h".as_ref()).unwrap();
        let mut denies = Denies::default();
        for patterns in lists {
            denies.add("deny_read", Denial::Read, &list(patterns.iter().map(parse)));
        }
        denies.rule_for(&Path::new("/p[1]").join(path), false).is_some()
    }

    #[test]
    fn patterns_match_as_documented() {
        for (pattern, path, expected) in [
            ("**/.env*", ".env", true),
            ("**/.env*", "a/b/.env.local/inner", true),
            ("**/.env*", "/elsewhere/.env", false),
            (".env", "a/.env", false),
            ("*.pem", "a/b.pem", false),
            ("a/**/b", "a/b", true),
            ("a/**", "a", true),
            ("secrets/", "secrets/x", true),
            ("./a/../b", "b", true),
            ("~/.ssh", "/h/.ssh/id", true),
            ("/**/id", "/h/.ssh/id", true),
        ] {
            assert_eq!(denied(&[&[pattern]], path), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn an_exception_reaches_its_own_list_only() {
        assert!(!denied(&[&["**/.env*", "!**/.env.example"]], "a/.env.example"));
        assert!(!denied(&[&["**/.env*", "!fixtures"]], "fixtures/a/.env"));
        assert!(denied(&[&["**/.env*", "!**/.env.example"]], ".env.example/.env"));
        assert!(denied(&[&["**/.env*"], &["!**/.env.example"]], "a/.env.example"));
        assert!(denied(&[&["secrets", "!**/.env.example"]], "secrets/.env.example"));
        assert!(denied(&[&["**/.env*", "!**/.env.example", "a/.env*"]], "a/.env.example"));
    }

    #[test]
    fn gitignore_lines_agree_with_the_ignore_crate() {
        let lines =
            ["# c", "*.log ", "!keep.log", "/top", "out/", "a/**", "!a/b", "d/**/e", r"\#x"];
        let mut reference = ignore::gitignore::GitignoreBuilder::new("/p");
        lines.iter().for_each(|line| _ = reference.add_line(None, line).unwrap());
        let reference = reference.build().unwrap();
        let parse = |line: &&str| PathPattern::parse_gitignore(line, "/p".as_ref()).unwrap();
        let mut denies = Denies::default();
        denies.add("deny_read_from", Denial::Read, &list(lines.iter().filter_map(parse)));

        let paths = "x.log s/keep.log top s/top out s/out s/out/f a a/b a/c d/e d/x/e #x c";
        for path in paths.split(' ').map(|path| Path::new("/p").join(path)) {
            for is_folder in [false, true] {
                let expected = reference.matched_path_or_any_parents(&path, is_folder).is_ignore();
                assert_eq!(denies.rule_for(&path, is_folder).is_some(), expected, "{path:?}");
            }
        }
    }
}
