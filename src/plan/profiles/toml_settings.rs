//! Settings in TOML, with the files that cargo's `include` brings in.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

/// More than anybody writes, and an end to a loop.
pub(in crate::plan) const MOST_INCLUDES: usize = 16;

/// The listed keys, at any depth. A table is never kept whole, since it may hold a token.
pub(super) fn kept(text: &str, keeps: &dyn Fn(&str) -> bool) -> Option<String> {
    prune(text.parse().ok()?, keeps).map(|table| table.to_string())
}

fn prune(table: Table, keeps: &dyn Fn(&str) -> bool) -> Option<Table> {
    let kept = table.into_iter().filter_map(|(key, value)| {
        let value = prune_value(value, keeps(&key), keeps)?;
        Some((key, value))
    });
    Some(kept.collect::<Table>()).filter(|kept| !kept.is_empty())
}

fn prune_value(value: Value, is_listed: bool, keeps: &dyn Fn(&str) -> bool) -> Option<Value> {
    match value {
        Value::Table(table) => prune(table, keeps).map(Value::Table),
        Value::Array(items) => {
            let kept = items.into_iter().filter_map(|item| prune_value(item, is_listed, keeps));
            Some(kept.collect::<Vec<_>>()).filter(|kept| !kept.is_empty()).map(Value::Array)
        }
        plain => is_listed.then_some(plain),
    }
}

/// The files that the text of `file` includes.
pub(in crate::plan) fn includes(file: &Path, text: &str) -> Vec<PathBuf> {
    let table = text.contains("include").then(|| text.parse::<Table>().ok()).flatten();
    let listed = table.iter().filter_map(|table| table.get("include")?.as_array()).flatten();
    let names = listed.filter_map(|item| item.get("path").unwrap_or(item).as_str());
    names.map(|name| file.with_file_name("").join(name)).collect()
}

/// The text of a file, laid over those that it includes.
pub(super) fn with_includes(
    file: &Path,
    read: &mut impl FnMut(&Path) -> Option<String>,
) -> Option<String> {
    let (mut files, mut texts) = (vec![file.to_owned()], Vec::new());
    while let Some(file) = files.pop().filter(|_| texts.len() <= MOST_INCLUDES) {
        let Some(text) = read(&file) else { continue };
        files.extend(includes(&file, &text));
        texts.push(text);
    }
    if texts.len() <= 1 {
        return texts.pop();
    }
    let mut all = Table::new();
    texts.iter().flat_map(|text| text.parse()).for_each(|lower| fill(&mut all, lower));
    Some(all.to_string())
}

fn fill(upper: &mut Table, lower: Table) {
    for (key, value) in lower {
        match (upper.get_mut(&key), value) {
            (None, value) => drop(upper.insert(key, value)),
            (Some(Value::Table(upper)), Value::Table(lower)) => fill(upper, lower),
            _ => {}
        }
    }
}
