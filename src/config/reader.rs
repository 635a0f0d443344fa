//! Turns YAML nodes into validated types. It goes on after a problem, so that all are reported,
//! and each type also states its own JSON Schema.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt::{Display, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::Problem;
use super::hints::{self, Excerpt};
use super::yaml::{Entry, Node, Value};
use crate::policy::environment::is_name;
use crate::policy::{Launcher, Origin, Sourced};

const MOST_PROBLEMS: usize = 100;
const MOST_GROWTH: usize = 1 << 20;

pub(super) trait FromYaml: Sized {
    /// `None` means that a problem was recorded, or that a [`Grant`] around it is to be dropped.
    fn read(node: &Node, reader: &mut Reader) -> Option<Self>;
    fn schema() -> Json;
}

/// What reading files turns up beside their values.
#[derive(Default)]
pub(super) struct Findings {
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
}

pub(super) struct Reader<'a> {
    pub launcher: &'a Launcher,
    /// The folders that relative paths start from. Grants use the last alone, and denies all.
    pub anchors: &'a [PathBuf],
    /// The launcher's variables that `${NAME}` has asked for.
    pub expanded: Vec<Sourced<String>>,
    file: Arc<Path>,
    text: &'a str,
    findings: &'a mut Findings,
    pub problems: usize,
    /// The bytes that `${NAME}` and braces have added.
    growth: Cell<usize>,
    key: String,
    unset: Unset,
}

/// What becomes of a `${NAME}` that has no value.
#[derive(Clone, Copy, PartialEq)]
enum Unset {
    IsAnError,
    DropsTheGrant,
    /// Nothing is expanded at all.
    Verbatim,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        file: &Path,
        text: &'a str,
        launcher: &'a Launcher,
        anchors: &'a [PathBuf],
        findings: &'a mut Findings,
    ) -> Self {
        let (file, key, expanded) = (file.into(), String::new(), Vec::new());
        let (unset, problems, growth) = (Unset::IsAnError, 0, Cell::new(0));
        Self { launcher, anchors, expanded, file, text, findings, problems, growth, key, unset }
    }

    pub(super) fn origin(&self, line: u32) -> Origin {
        Origin::File { path: self.file.clone(), line }
    }

    pub(super) fn anchor(&self) -> &'a Path {
        self.anchors.last().unwrap_or(&self.launcher.start_dir)
    }

    /// Counts what a short spelling stands for, and tells whether the file is still within its limit.
    pub(super) fn grow(&self, bytes: usize) -> bool {
        self.growth.set(self.growth.get() + bytes);
        self.growth.get() <= MOST_GROWTH
    }

    /// Records a problem with the current key's value.
    pub(super) fn refuse<T>(&mut self, line: u32, message: impl Into<String>) -> Option<T> {
        let safe = self.key.starts_with("jail") || self.key.starts_with("workspace");
        self.record(line, if safe { Excerpt::Whole } else { Excerpt::KeyOnly }, |_| message.into());
        None
    }

    pub(super) fn record(
        &mut self,
        line: u32,
        shown: Excerpt,
        message: impl FnOnce(&str) -> String,
    ) {
        self.problems += 1;
        if self.problems <= MOST_PROBLEMS {
            let key = Some(&*self.key).filter(|key| !key.is_empty());
            let mut problem = Problem::at(&self.origin(line), key, message(&self.key));
            problem.excerpt = hints::excerpt(self.text, line, shown);
            self.findings.problems.push(problem);
        } else if self.problems == MOST_PROBLEMS + 1 {
            let message = format!("there are more than these {MOST_PROBLEMS} problems");
            self.findings.problems.push(Problem::of_file(&*self.file, message));
        }
    }

    fn warn(&mut self, line: u32, what: impl Display) {
        let warning = format!("{}: {} {what}", self.origin(line), self.key);
        let warnings = &mut self.findings.warnings;
        if warnings.len() < MOST_PROBLEMS {
            warnings.push(warning);
        }
    }

    /// After a failure, names a cause that no other message would: it cannot be seen.
    pub(super) fn look_for_false_spaces(&mut self) {
        if let Some(line) = hints::line_with_a_false_space(self.text) {
            let message = "has a no-break space where YAML needs a plain one";
            self.record(line, Excerpt::KeyOnly, |_| message.into());
        }
    }

    /// Runs `read` with `step` added to the current key.
    pub(super) fn under<T>(&mut self, step: impl Display, read: impl FnOnce(&mut Self) -> T) -> T {
        let length = self.key.len();
        let _ = write!(self.key, "{step}");
        let outcome = read(self);
        self.key.truncate(length);
        outcome
    }

    pub(super) fn under_key<T>(&mut self, key: &str, read: impl FnOnce(&mut Self) -> T) -> T {
        let dot = if self.key.is_empty() { "" } else { "." };
        self.under(format_args!("{dot}{}", hints::shortened(key)), read)
    }

    /// Runs `read` with every `${NAME}` left as it stands.
    pub(super) fn verbatim<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.with(Unset::Verbatim, read)
    }

    fn with<T>(&mut self, unset: Unset, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.unset;
        self.unset = if outer == Unset::Verbatim { outer } else { unset };
        let outcome = read(self);
        self.unset = outer;
        outcome
    }

    pub(super) fn mismatch<T>(&mut self, node: &Node, expected: &str) -> Option<T> {
        let message = match node.value {
            Value::Tagged => "a value that starts with ! needs quotes".into(),
            Value::Null => format!("has no value; expected {expected}"),
            Value::Text(_) => format!("expected {expected}, not a single value"),
            Value::List(_) => format!("expected {expected}, not a list"),
            Value::Map(_) => format!("expected {expected}, not a map"),
        };
        self.refuse(node.line, message)
    }

    /// A block's entries. An empty block has none.
    pub(super) fn entries<'n, 't>(
        &mut self,
        node: &'n Node<'t>,
        keys: &[&str],
    ) -> Option<&'n [Entry<'t>]> {
        match &node.value {
            Value::Map(entries) => Some(entries),
            Value::Null => Some(&[]),
            _ => self.mismatch(
                node,
                &format!("a map with keys such as {}", keys[..keys.len().min(3)].join(", ")),
            ),
        }
    }

    /// Reads a single value, with `${NAME}` filled in.
    pub(super) fn scalar<T>(
        &mut self,
        node: &Node,
        expected: &str,
        parse: impl FnOnce(&str, &Self) -> Result<T, String>,
    ) -> Option<T> {
        let Value::Text(written) = &node.value else { return self.mismatch(node, expected) };
        let text = self.expand(written, node.line)?;
        if text.contains('\0') {
            return self.refuse(node.line, "holds a NUL character");
        }
        if let Some(damage) = hints::paste_damage(written).filter(|_| self.key.starts_with("jail"))
        {
            return self.refuse(node.line, damage);
        }
        if let Some(doubt) =
            hints::doubt_about_deny(written).filter(|_| self.key.contains(".deny_"))
        {
            self.warn(node.line, doubt);
        }
        match (parse(&text, self), &text) {
            (Ok(value), _) => Some(value),
            (Err(message), Cow::Borrowed(_)) => self.refuse(node.line, message),
            // The parser's message may quote what was filled in.
            (Err(_), Cow::Owned(_)) => {
                self.refuse(node.line, format!("is not {expected} once its ${{NAME}} is filled in"))
            }
        }
    }

    fn expand<'t>(&mut self, written: &'t str, line: u32) -> Option<Cow<'t, str>> {
        let (mut text, mut rest) = (String::new(), written);
        while let Some((before, after)) =
            rest.split_once("${").filter(|_| self.unset != Unset::Verbatim)
        {
            let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_name(name))
            else {
                // Shell forms such as ${A:-b} are meant for a helper's own shell.
                if self.key.starts_with("environment") {
                    text.extend([before, "${"]);
                    rest = after;
                    continue;
                }
                return self
                    .refuse(line, "only ${NAME} is filled in, with no default or other form");
            };
            text.extend([before, self.variable(name, line)?]);
            rest = after;
        }
        Some(if rest.len() == written.len() { written.into() } else { (text + rest).into() })
    }

    fn variable(&mut self, name: &str, line: u32) -> Option<&'a str> {
        self.expanded.push(Sourced::new(name.to_owned(), self.origin(line)));
        // A blank counts as unset, or `${ROOT}/` would be the whole disk.
        let Some(value) = self.launcher.variable(name).filter(|value| !value.is_empty()) else {
            if self.unset == Unset::DropsTheGrant {
                self.warn(line, format_args!("is dropped: ${{{name}}} is not set"));
                return None;
            }
            return self
                .refuse(line, format!("${{{name}}} is not set, and a restriction needs it"));
        };
        match value.to_str() {
            None => self.refuse(line, format!("${{{name}}} is not UTF-8")),
            Some(_) if !self.grow(value.len()) => {
                self.refuse(line, "with ${NAME} filled in, the file passes the limit of 1 MiB")
            }
            text => text,
        }
    }
}

/// An absent key and one with no value are the same.
impl<T: FromYaml> FromYaml for Option<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        match node.value {
            Value::Null => Some(None),
            _ => T::read(node, reader).map(Some),
        }
    }

    fn schema() -> Json {
        json!({"anyOf": [T::schema(), {"type": "null"}]})
    }
}

/// A list whose absence allows more than its emptiness, so a key with no value is ambiguous.
pub(super) struct Limiting<T>(pub Option<Vec<T>>);

impl<T> Default for Limiting<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: FromYaml> FromYaml for Limiting<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        if let Value::Null = node.value {
            let message =
                "has no value; write [] to allow nothing, or remove the key to set no limit";
            return reader.refuse(node.line, message);
        }
        Some(Self(Some(Vec::read(node, reader)?)))
    }

    fn schema() -> Json {
        Vec::<T>::schema()
    }
}

impl<T: FromYaml> FromYaml for Vec<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let items = match &node.value {
            Value::List(items) => items,
            Value::Text(text) if !reader.key.starts_with("environment") && !text.contains('@') => {
                return reader
                    .refuse(node.line, format!("expected a list; write {}", hints::as_list(text)));
            }
            Value::Map(_) => return reader.mismatch(node, "a list, with \"- \" before each item"),
            _ => return reader.mismatch(node, "a list, such as [one, two]"),
        };
        let read = |(index, item)| reader.under(format_args!("[{index}]"), |r| T::read(item, r));
        let values: Vec<T> = items.iter().enumerate().filter_map(read).collect();
        (values.len() == items.len()).then_some(values)
    }

    fn schema() -> Json {
        json!({"type": "array", "items": T::schema()})
    }
}

impl<T: FromYaml> FromYaml for Sourced<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        Some(Self::new(T::read(node, reader)?, reader.origin(node.line)))
    }

    fn schema() -> Json {
        T::schema()
    }
}

/// A value that only ever allows more, so it is dropped when its `${NAME}` is not set.
pub(super) struct Grant<T>(pub Option<T>);

impl<T: FromYaml> FromYaml for Grant<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let before = reader.problems;
        let value = reader.with(Unset::DropsTheGrant, |reader| T::read(node, reader));
        (reader.problems == before).then_some(Self(value))
    }

    fn schema() -> Json {
        T::schema()
    }
}

/// Declares a map with closed keys. A bad key is left out, so that the rest can still be checked
/// against other files. The doc comment of each key is its text in the schema.
macro_rules! block {
    ($(
        struct $name:ident $(requires [$($required:literal),*])? $(ignores $ignored:ident)? {
            $($(#[doc = $doc:literal])+ $key:ident: $type:ty,)*
        }
    )*) => {$(
        #[derive(Default)]
        pub(super) struct $name {
            $(pub $key: $type,)*
        }

        impl FromYaml for $name {
            fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
                const KEYS: &[&str] = &[$(stringify!($key)),*];
                let mut block = Self::default();
                let entries = reader.entries(node, KEYS)?;
                for entry in entries {
                    reader.under_key(&entry.key, |reader| match &*entry.key {
                        $(stringify!($key) => {
                            FromYaml::read(&entry.node, reader).map(|value| block.$key = value)
                        })*
                        $(key if $ignored.contains(&key) => Some(()),)?
                        _ => super::hints::unknown_key(entry, KEYS, reader),
                    });
                }
                $(let missing = [$(super::hints::require(node, entries, $required, reader)),*];
                if missing.contains(&None) {
                    return None;
                })?
                Some(block)
            }

            fn schema() -> Json {
                let mut keys = serde_json::Map::new();
                $(let mut schema = <$type>::schema();
                schema["description"] = concat!($($doc),+).trim().into();
                keys.insert(stringify!($key).into(), schema);)*
                $(for key in $ignored {
                    let schema = serde_json::json!({"description": "Read by Vis alone."});
                    keys.insert((*key).into(), schema);
                })?
                serde_json::json!({
                    "type": ["object", "null"],
                    "properties": keys,
                    $("required": [$($required),*],)?
                    "additionalProperties": false,
                })
            }
        }
    )*};
}
pub(super) use block;
