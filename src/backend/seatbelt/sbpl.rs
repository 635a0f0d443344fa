//! The profile language. Paths and names stay data: they never become part of its text.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// The compiler merges a rule's strings into one table, which holds 64 KiB.
const MOST_IN_A_RULE: usize = 16 << 10;
/// Its reader takes strings of up to 1 KiB.
const MOST_IN_A_STRING: usize = 1000;
/// A `-D`, a name, and the two pointers to them.
const PARAMETER_OVERHEAD: usize = 32;

/// What a rule applies to.
#[derive(Clone, Debug)]
pub(super) enum Filter {
    /// Text that holds nothing of the user's.
    Fixed(String),
    /// A filter's name, and its argument.
    Value(&'static str, Vec<u8>),
    /// Such as `require-all`.
    Over(&'static str, Vec<Filter>),
}

impl Filter {
    pub(super) fn of(name: &'static str, value: impl AsRef<OsStr>) -> Self {
        Self::Value(name, value.as_ref().as_bytes().into())
    }

    pub(super) fn is_a(kind: &str) -> Self {
        Self::Fixed(format!("(vnode-type {kind})"))
    }

    pub(super) fn all(filters: impl IntoIterator<Item = Self>) -> Self {
        Self::joined("require-all", filters.into_iter().collect())
    }

    pub(super) fn any(filters: impl IntoIterator<Item = Self>) -> Self {
        Self::joined("require-any", filters.into_iter().collect())
    }

    pub(super) fn unless(self, exceptions: impl IntoIterator<Item = Self>) -> Self {
        let negated = exceptions.into_iter().map(|it| Self::Over("require-not", vec![it]));
        Self::all([self].into_iter().chain(negated))
    }

    fn joined(name: &'static str, mut filters: Vec<Self>) -> Self {
        if filters.len() == 1 { filters.remove(0) } else { Self::Over(name, filters) }
    }

    /// The bytes that its arguments take on a command line.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Fixed(_) => 0,
            Self::Value(_, value) => value.len() + PARAMETER_OVERHEAD,
            Self::Over(_, filters) => filters.iter().map(Self::size).sum(),
        }
    }

    fn spell(&self, depth: usize, value: &mut impl FnMut(&[u8]) -> String) -> String {
        let spelt = match self {
            Self::Fixed(text) => text.clone(),
            Self::Value(name, argument) => format!("({name} {})", value(argument)),
            Self::Over(name, filters) => {
                let inner: String = filters.iter().map(|it| it.spell(depth + 1, value)).collect();
                format!("({name}{inner})")
            }
        };
        format!("\n{}{spelt}", "  ".repeat(depth))
    }
}

enum Part {
    Text(&'static str),
    Rule(&'static str, &'static str, Vec<Filter>),
}

#[derive(Default)]
pub(super) struct Profile {
    parts: Vec<Part>,
    /// A comment that is left out unless a rule follows it.
    heading: Option<&'static str>,
}

impl Profile {
    pub(super) fn fragment(&mut self, text: &'static str) {
        self.parts.push(Part::Text(text));
    }

    pub(super) fn heading(&mut self, comment: &'static str) {
        self.heading = Some(comment);
    }

    pub(super) fn allow(&mut self, operations: &'static str, to: impl IntoIterator<Item = Filter>) {
        self.rules("allow", operations, to);
    }

    pub(super) fn deny(&mut self, operations: &'static str, to: impl IntoIterator<Item = Filter>) {
        self.rules("deny", operations, to);
    }

    /// With no filters there is no rule, since an unfiltered one would apply to everything.
    fn rules(
        &mut self,
        action: &'static str,
        operations: &'static str,
        filters: impl IntoIterator<Item = Filter>,
    ) {
        let mut filters = filters.into_iter().peekable();
        while filters.peek().is_some() {
            let (mut chunk, mut size) = (Vec::new(), 0);
            while let Some(filter) = filters.next_if(|_| size < MOST_IN_A_RULE) {
                size += filter.size();
                chunk.push(filter);
            }
            self.parts.extend(self.heading.take().map(Part::Text));
            self.parts.push(Part::Rule(action, operations, chunk));
        }
    }

    /// The size of all of its filters.
    pub(super) fn size(&self) -> usize {
        let size = |part: &Part| match part {
            Part::Text(_) => 0,
            Part::Rule(_, _, filters) => filters.iter().map(Filter::size).sum(),
        };
        self.parts.iter().map(size).sum()
    }

    /// The text, and the `NAME=VALUE` parameters that it refers to. Nothing has to be escaped.
    pub(super) fn with_parameters(&self) -> (String, Vec<OsString>) {
        let (mut known, mut parameters) = (HashMap::new(), Vec::new());
        let text = self.spell(|value| {
            let next = known.len();
            let number = *known.entry(value.to_vec()).or_insert_with(|| {
                parameters
                    .push(OsString::from_vec([format!("P{next}=").as_bytes(), value].concat()));
                next
            });
            format!("(param \"P{number}\")")
        });
        (text, parameters)
    }

    /// The same profile for people: each parameter's value is in its place, in printable ASCII.
    pub(super) fn to_text(&self) -> String {
        self.spell(|value| {
            let strings: Vec<_> = value.chunks(MOST_IN_A_STRING).map(quoted).collect();
            match strings.as_slice() {
                [only] => only.clone(),
                _ => format!("(string-append {})", strings.join(" ")),
            }
        })
    }

    fn spell(&self, mut value: impl FnMut(&[u8]) -> String) -> String {
        let parts = self.parts.iter().map(|part| match part {
            Part::Text(text) => format!("\n{}\n", text.trim_end()),
            Part::Rule(action, operations, filters) => {
                let filters: String = filters.iter().map(|it| it.spell(1, &mut value)).collect();
                format!("({action} {operations}{filters})\n")
            }
        });
        parts.collect::<String>().trim_start().into()
    }
}

fn quoted(value: &[u8]) -> String {
    let escaped = value.iter().map(|&byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\x{byte:02x}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
