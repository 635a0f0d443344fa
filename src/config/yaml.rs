//! YAML as a tree that remembers its lines, with the limits on depth and aliases.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::rc::Rc;

use serde_saphyr::granit_parser::{self as parser, Event, Parser, ScalarStyle, ScanError};

const MAX_DEPTH: u32 = 64;
/// The weight of a value is its text plus `NODE_WEIGHT`, and an alias weighs what it stands for.
const MAX_WEIGHT: usize = 8 << 20;
const NODE_WEIGHT: usize = 64;

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub line: u32,
    pub value: Value<'a>,
}

/// Scalars stay text: the key that holds one decides whether it is a number or a switch.
#[derive(Clone)]
pub(super) enum Value<'a> {
    Null,
    Text(Cow<'a, str>),
    List(Rc<[Node<'a>]>),
    Map(Rc<[Entry<'a>]>),
    /// Anything under a `!tag`, which is what an unquoted `!pattern` turns into.
    Tagged,
}

#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub key: Cow<'a, str>,
    pub line: u32,
    pub node: Node<'a>,
}

pub(super) struct SyntaxError {
    pub line: u32,
    pub message: String,
}

/// Parses a file's one document. An empty file is `Null`.
pub(super) fn parse(text: &str) -> Result<Node<'_>, SyntaxError> {
    let options = parser::options! { emit_comments: false };
    let mut builder = Builder::default();
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(|error| explain(&error, text))?;
        let line = span.start.line() as u32;
        if let Err(message) = builder.accept(event, line) {
            return Err(SyntaxError { line: builder.blamed.unwrap_or(line), message });
        }
    }
    Ok(builder.document.unwrap_or(Node { line: 1, value: Value::Null }))
}

/// The parser's own words, or the usual cause where they would not help.
fn explain(error: &ScanError, text: &str) -> SyntaxError {
    let (line, column) = (error.marker().line(), error.marker().col());
    let written = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let indent = &written[..written.len() - written.trim_start().len()];
    let message = if indent.contains('\t') {
        "a tab is used to indent; YAML needs spaces".into()
    } else if written.chars().nth(column) == Some('*') {
        "a value that starts with * needs quotes, unless it is an alias of an earlier &anchor"
            .into()
    } else {
        format!("broken YAML: {}", error.info())
    };
    SyntaxError { line: line as u32, message }
}

/// A finished value, with what it would cost to walk it.
#[derive(Clone)]
struct Measured<'a> {
    node: Node<'a>,
    weight: usize,
    depth: u32,
}

struct Open<'a> {
    line: u32,
    anchor: usize,
    tagged: bool,
    weight_before: usize,
    depth: u32,
    children: Vec<Node<'a>>,
}

#[derive(Default)]
struct Builder<'a> {
    open: Vec<Open<'a>>,
    anchors: BTreeMap<usize, Measured<'a>>,
    weight: usize,
    document: Option<Node<'a>>,
    /// The line of a bad key, which is noticed only when its map ends.
    blamed: Option<u32>,
}

impl<'a> Builder<'a> {
    fn accept(&mut self, event: Event<'a>, line: u32) -> Result<(), String> {
        let tagged = event.tag().is_some_and(|tag| !tag.is_yaml_core_schema());
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let weight = NODE_WEIGHT + value.len();
                let bare = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                let value = match &*value {
                    _ if tagged => Value::Tagged,
                    "" | "~" | "null" | "Null" | "NULL" if bare => Value::Null,
                    _ => Value::Text(value),
                };
                self.spend(weight)?;
                self.finish(Measured { node: Node { line, value }, weight, depth: 0 }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let target = self.anchors.get(&anchor_id).cloned();
                let target = target.ok_or("an alias stands inside its own anchor")?;
                self.spend(target.weight)?;
                self.finish(target, 0)
            }
            Event::SequenceStart { anchor_id: anchor, .. }
            | Event::MappingStart { anchor_id: anchor, .. } => {
                let (weight_before, children) = (self.weight, Vec::new());
                self.require_depth(1)?;
                self.open.push(Open { line, anchor, tagged, weight_before, depth: 1, children });
                self.spend(NODE_WEIGHT)
            }
            Event::SequenceEnd { .. } => self.close(|_, items| Ok(Value::List(items.into()))),
            Event::MappingEnd { .. } => self.close(Self::map),
            _ => Ok(()),
        }
    }

    fn spend(&mut self, weight: usize) -> Result<(), String> {
        self.weight += weight;
        if self.weight > MAX_WEIGHT {
            return Err(
                "too many values: with its aliases expanded, a file may hold about 100,000".into(),
            );
        }
        Ok(())
    }

    fn require_depth(&self, more: u32) -> Result<(), String> {
        if self.open.len() as u32 + more > MAX_DEPTH {
            return Err(format!("nested deeper than the limit of {MAX_DEPTH} levels"));
        }
        Ok(())
    }

    fn close(
        &mut self,
        make: fn(&mut Self, Vec<Node<'a>>) -> Result<Value<'a>, String>,
    ) -> Result<(), String> {
        let open = self.open.pop().ok_or("broken YAML")?;
        let value = if open.tagged { Value::Tagged } else { make(self, open.children)? };
        let (node, weight) = (Node { line: open.line, value }, self.weight - open.weight_before);
        self.finish(Measured { node, weight, depth: open.depth }, open.anchor)
    }

    fn finish(&mut self, done: Measured<'a>, anchor: usize) -> Result<(), String> {
        self.require_depth(done.depth)?;
        if anchor != 0 {
            self.anchors.insert(anchor, done.clone());
        }
        if let Some(parent) = self.open.last_mut() {
            parent.depth = parent.depth.max(done.depth + 1);
            parent.children.push(done.node);
        } else if !matches!(done.node.value, Value::Null)
            && self.document.replace(done.node).is_some()
        {
            return Err("a second YAML document starts here; remove the --- above it".into());
        }
        Ok(())
    }

    /// Pairs keys with values, and fills in what `<<` merges.
    fn map(&mut self, children: Vec<Node<'a>>) -> Result<Value<'a>, String> {
        let mut entries = Vec::with_capacity(children.len() / 2);
        let mut children = children.into_iter();
        while let (Some(key), Some(node)) = (children.next(), children.next()) {
            let text = match key.value {
                Value::Text(text) => text,
                Value::Null => "null".into(),
                _ => return Err(self.blame(key.line, "a key must be plain text".into())),
            };
            entries.push(Entry { key: text, line: key.line, node });
        }
        let mut keys: Vec<(&str, u32)> = entries.iter().map(|e| (&*e.key, e.line)).collect();
        keys.sort_unstable();
        if let Some([(key, first), (_, line)]) = keys.windows(2).find(|two| two[0].0 == two[1].0) {
            return Err(self.blame(*line, format!("duplicate key {key:?}, first on line {first}")));
        }
        if let Some(index) = entries.iter().position(|entry| entry.key == "<<") {
            let merge = entries.remove(index);
            if merge_into(&mut entries, &merge.node).is_none() {
                return Err(self.blame(merge.line, "<< takes a map or a list of maps".into()));
            }
        }
        Ok(Value::Map(entries.into()))
    }

    fn blame(&mut self, line: u32, message: String) -> String {
        self.blamed = Some(line);
        message
    }
}

fn merge_into<'a>(entries: &mut Vec<Entry<'a>>, merged: &Node<'a>) -> Option<()> {
    let sources = match &merged.value {
        Value::List(sources) => sources,
        _ => std::slice::from_ref(merged),
    };
    let mut seen: HashSet<Cow<str>> = entries.iter().map(|entry| entry.key.clone()).collect();
    for source in sources {
        let Value::Map(source) = &source.value else { return None };
        entries.extend(source.iter().filter(|entry| seen.insert(entry.key.clone())).cloned());
    }
    Some(())
}

impl Node<'_> {
    /// Appends a form that no comment, quoting, layout or key order changes, and that no other
    /// value shares. Approvals are stored as its hash.
    fn write_canonical(&self, out: &mut String) {
        match &self.value {
            Value::Null => out.push('~'),
            Value::Tagged => out.push('!'),
            Value::Text(text) => write_text(text, out),
            Value::List(items) => {
                out.push('[');
                items.iter().for_each(|item| item.write_canonical(out));
                out.push(']');
            }
            Value::Map(entries) => write_canonical_map(entries.iter().collect(), out),
        }
    }
}

pub(super) fn write_canonical_map(mut entries: Vec<&Entry>, out: &mut String) {
    entries.sort_unstable_by_key(|entry| &entry.key);
    out.push('{');
    for entry in entries {
        write_text(&entry.key, out);
        entry.node.write_canonical(out);
    }
    out.push('}');
}

fn write_text(text: &str, out: &mut String) {
    let _ = write!(out, "{}:{text}", text.len());
}
