//! The helpful part of an error: the key that was meant, the right form, and the line itself.

use serde_json::Value as Json;

use super::document::{Document, VIS_KEYS};
use super::reader::{FromYaml, Reader};
use super::yaml::{Entry, Node, Value};

/// How much of a line may be shown.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Excerpt {
    Whole,
    /// The value could be a secret.
    KeyOnly,
}

pub(super) fn excerpt(text: &str, line: u32, shown: Excerpt) -> Option<String> {
    let written = text.lines().nth((line as usize).checked_sub(1)?)?.trim_end();
    let content = written.trim_start_matches([' ', '\t', '-']);
    // A flow map can hold other keys, and a URL a password.
    if shown == Excerpt::Whole && !written.starts_with('{') && !written.contains('@') {
        return Some(shortened(written));
    }
    let (key, value) = content.split_once(':').filter(|(key, _)| is_word(key))?;
    let indent = &written[..written.len() - content.len()];
    Some(shortened(&format!("{indent}{key}:{}", if value.is_empty() { "" } else { " ..." })))
}

fn is_word(text: &str) -> bool {
    text.chars().all(|each| each.is_alphanumeric() || matches!(each, '_' | '-'))
}

/// The first line where a no-break space stands in for one that YAML gives a meaning to.
pub(super) fn line_with_a_false_space(text: &str) -> Option<u32> {
    let is_false = |line: &str| {
        let before = line.split_once('\u{a0}').map(|(before, _)| before.trim());
        before.is_some_and(|before| matches!(before, "" | "-") || before.ends_with(':'))
    };
    text.lines().position(is_false).map(|index| index as u32 + 1)
}

/// What pasting from a document leaves around a value, so that it would silently match nothing.
pub(super) fn paste_damage(value: &str) -> Option<&'static str> {
    let invisible = |each: char| {
        (each.is_whitespace() && !each.is_ascii())
            || matches!(each, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
    };
    if value.starts_with(['“', '‘', '„']) && value.ends_with(['”', '’', '“']) {
        Some("has curly quotes, which YAML takes for text; use \" instead")
    } else if value.starts_with(invisible) || value.ends_with(invisible) {
        Some("starts or ends with a no-break space or an invisible character; remove it")
    } else {
        None
    }
}

/// Why an entry of a deny list, though valid, probably does not deny what was meant.
pub(super) fn doubt_about_deny(value: &str) -> Option<&'static str> {
    if value.strip_prefix('$').is_some_and(|rest| rest.starts_with(char::is_alphabetic)) {
        Some("starts with a plain $; a variable is written ${NAME}")
    } else if value.contains(", ") && !value.contains('{') {
        Some("is one entry with a comma in it; several go in [brackets], or one to a line")
    } else {
        None
    }
}

/// Cuts text that is too long to be read in a message.
pub(super) fn shortened(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// `a, b` as the list that was meant.
pub(super) fn as_list(text: &str) -> String {
    let text = shortened(text);
    let items: Vec<_> = if text.contains('{') { vec![&*text] } else { text.split(',').collect() };
    let quoted = |item: &&str| match item.trim() {
        plain if is_word(&plain.replace(['.', '/'], "")) => plain.to_owned(),
        other => format!("{other:?}"),
    };
    format!("[{}]", items.iter().map(quoted).collect::<Vec<_>>().join(", "))
}

/// The choice that `given` is most likely a slip for.
pub(super) fn nearest<'a>(given: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let given = shortened(given).to_lowercase().replace('-', "_");
    let scored =
        choices.map(|choice| (strsim::jaro_winkler(&given, &choice.replace('-', "_")), choice));
    let best = scored.max_by(|one, other| one.0.total_cmp(&other.0));
    best.filter(|(score, _)| *score > 0.82).map(|(_, choice)| choice)
}

pub(super) fn unknown_key(entry: &Entry, keys: &[&str], reader: &mut Reader) -> Option<()> {
    reader.record(entry.line, Excerpt::KeyOnly, |dotted| {
        let top_level = if dotted == entry.key { VIS_KEYS } else { &[] };
        let meant = nearest(&entry.key, keys.iter().chain(top_level).copied());
        let respelled = meant.filter(|meant| entry.key.to_lowercase().replace('-', "_") == *meant);
        match (respelled, home_of(&entry.key, &Document::schema()), meant) {
            (None, Some(home), _) if home.is_empty() => {
                "unknown key here; it belongs at the top level".into()
            }
            (None, Some(home), _) => {
                format!("unknown key here; it belongs under {}", home.join("."))
            }
            (_, _, Some(meant)) => format!("unknown key, did you mean \"{meant}\"?"),
            _ if top_level.is_empty() => {
                format!("unknown key; the keys here are {}", keys.join(", "))
            }
            _ => format!("unknown key; vis-jail reads {}", keys.join(", ")),
        }
    });
    None
}

/// The keys that lead to the block that has `key`.
fn home_of(key: &str, schema: &Json) -> Option<Vec<String>> {
    let keys = schema["properties"].as_object()?;
    if keys.get(key).is_some_and(|_| !VIS_KEYS.contains(&key)) {
        return Some(Vec::new());
    }
    keys.iter().find_map(|(name, inner)| Some([vec![name.clone()], home_of(key, inner)?].concat()))
}

pub(super) fn require(
    block: &Node,
    entries: &[Entry],
    key: &str,
    reader: &mut Reader,
) -> Option<()> {
    match entries.iter().find(|entry| entry.key == key) {
        None => reader.refuse(block.line, format!("needs the key \"{key}\"")),
        Some(Entry { line, node: Node { value: Value::Null, .. }, .. }) => reader
            .under_key(key, |reader| {
                reader.refuse(*line, "has no value (in YAML, a lone ~ is none)")
            }),
        Some(_) => Some(()),
    }
}
