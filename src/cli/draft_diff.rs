//! How a draft's changes look. Every name and line in them is a jail's, and is kept inert.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use serde_json::json;
use vis_jail::draft::{Change, Entry, Kind, Patch, Review, Status};
use vis_jail::environment;
use vis_jail::policy::Policy;
use vis_jail::text::printable;

use crate::failure::Failure;
use crate::style::{self, paint};

const ADDED: Style = AnsiColor::Green.on_default();
const REMOVED: Style = AnsiColor::Red.on_default();
const PLACE: Style = AnsiColor::Cyan.on_default();
/// A new or deleted folder with more paths than this takes one line of the summary.
const MOST_LISTED: usize = 20;

/// Shows paths in the workspace as relative ones.
pub struct Names(PathBuf);

impl Names {
    pub fn new(policy: &Policy) -> Self {
        Self(policy.workspace().unwrap_or(policy.start_dir()).into())
    }

    fn of(&self, path: &Path) -> String {
        match path.strip_prefix(&self.0) {
            Ok(inside) if inside == Path::new("") => ".".into(),
            inside => inside.unwrap_or(path).display().to_string(),
        }
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn verb(change: &Change) -> (&'static str, Style) {
    match (change.before, change.after) {
        (None, _) => ("added", ADDED),
        (_, None) => ("deleted", REMOVED),
        _ => ("modified", style::NOTE),
    }
}

fn status(change: &Change) -> (&'static str, Option<&String>) {
    match &change.status {
        Status::Conflict(reason) => ("conflict", Some(reason)),
        Status::Withheld(reason) => ("withheld", Some(reason)),
        _ => ("ready", None),
    }
}

fn kind(entry: Entry) -> &'static str {
    match entry.kind {
        Kind::File => "file",
        Kind::Folder => "folder",
        Kind::Link => "link",
        _ => "special",
    }
}

/// One line for each change. What needs the user's eye is never folded away.
pub fn summary(changes: &[Change], names: &Names) -> String {
    let (mut text, mut folded) = (String::new(), 0);
    for (at, change) in changes.iter().enumerate() {
        let (state, reason) = status(change);
        if at < folded && reason.is_none() && change.note.is_none() {
            continue;
        }
        let (verb, colour) = verb(change);
        let is_folder = change.after.or(change.before).is_some_and(|it| it.kind == Kind::Folder);
        let name = names.of(&change.path) + if is_folder { "/" } else { "" };
        text += &format!("{} {}", paint(colour, format!("{verb:8}")), printable(name));
        let inside = changes[at + 1..].partition_point(|it| it.path.starts_with(&change.path));
        let detail = match change.before.zip(change.after) {
            Some((old, new)) if old.kind != new.kind => format!("{} to {}", kind(old), kind(new)),
            Some((old, new)) if old.mode != new.mode => format!("{:o} to {:o}", old.mode, new.mode),
            None if inside > MOST_LISTED && at >= folded => {
                folded = at + 1 + inside;
                format!("with {}", count(inside, "path"))
            }
            _ => String::new(),
        };
        let remarks = [
            Some((style::FAINT, detail)).filter(|(_, detail)| !detail.is_empty()),
            reason.map(|reason| (style::BAD, format!("{state}: {reason}"))),
            change.note.clone().filter(|_| state != "withheld").map(|note| (style::NOTE, note)),
        ];
        for (style, remark) in remarks.into_iter().flatten() {
            text += &format!("  {}", paint(style, format!("({remark})")));
        }
        text.push('\n');
    }
    text
}

pub fn show(review: &Review, policy: &Policy, patches: bool, json: bool) -> Result<(), Failure> {
    let names = &Names::new(policy);
    let is_terminal = io::stdout().is_terminal();
    let colour = AutoStream::choice(&io::stdout());
    let mut pager = (is_terminal && !json).then(|| pager(policy)).flatten();
    let sink: Box<dyn Write> = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
        Some(pipe) => Box::new(BufWriter::new(pipe)),
        None => Box::new(BufWriter::new(io::stdout())),
    };
    let mut out = AutoStream::new(sink, if json { ColorChoice::Always } else { colour });
    let patch = |change: &Change| match patches {
        true => review.patch(change).map_err(io::Error::other),
        false => Ok(Patch::Empty),
    };
    // One file at a time, so that memory does not grow with the draft.
    let mut write = || {
        if !json {
            out.write_all(summary(review.changes(), names).as_bytes())?;
        }
        for (at, change) in review.changes().iter().enumerate() {
            let text = match json {
                true => {
                    (if at == 0 { "[\n" } else { ",\n" }).to_owned()
                        + &record(change, &patch(change)?)
                }
                false if patches => unified(change, &patch(change)?, names, is_terminal),
                false => break,
            };
            out.write_all(text.as_bytes())?;
        }
        if json {
            writeln!(out, "{}", if review.changes().is_empty() { "[]" } else { "\n]" })?;
        }
        out.flush()
    };
    let written = write();
    drop(out);
    pager.map(|mut pager| pager.wait()).transpose()?;
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// `$PAGER`, or `less`. It is never taken from a place where a jail may have put one.
fn pager(policy: &Policy) -> Option<Child> {
    let variables: HashMap<_, _> = environment::for_host_programs(policy).into_iter().collect();
    let variable = |name: &str| variables.get(OsStr::new(name)).map(OsString::as_os_str);
    let mut folders = std::env::split_paths(variable("PATH")?);
    let less = || folders.any(|it| it.join("less").is_file()).then_some("less".as_ref());
    let script = variable("PAGER").or_else(less).filter(|it| !it.is_empty())?;
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(script).current_dir("/").stdin(Stdio::piped());
    command.env_clear().env("LESS", "FRX").envs(&variables).spawn().ok()
}

fn record(change: &Change, patch: &Patch) -> String {
    let entry =
        |it: Entry| json!({"type": kind(it), "mode": format!("{:o}", it.mode), "size": it.size});
    let (content, hunks) = match patch {
        Patch::Text(hunks) => (Some("text"), Some(hunks)),
        Patch::Binary => (Some("binary"), None),
        Patch::TooLarge => (Some("too_large"), None),
        _ => (None, None),
    };
    let (status, reason) = status(change);
    style::json(&json!({
        "path": change.path.to_string_lossy(),
        "change": verb(change).0,
        "before": change.before.map(entry),
        "after": change.after.map(entry),
        "status": status,
        "reason": reason,
        "note": change.note,
        "content": content,
        "patch": hunks,
    }))
}

/// In git's form, so that `git apply` takes it.
fn unified(change: &Change, patch: &Patch, names: &Names, is_terminal: bool) -> String {
    let mode = |entry: Option<Entry>| match entry? {
        Entry { kind: Kind::Link, .. } => Some("120000"),
        Entry { kind: Kind::File, mode, .. } if mode & 0o100 != 0 => Some("100755"),
        Entry { kind, .. } => (kind == Kind::File).then_some("100644"),
    };
    let (old, new) = (mode(change.before), mode(change.after));
    if matches!(change.status, Status::Withheld(_)) || *patch == Patch::Empty && old == new {
        return String::new();
    }
    let name = names.of(&change.path);
    let (a, b) = (format!("a/{name}").replace("//", "/"), format!("b/{name}").replace("//", "/"));
    let mut head = vec![format!("diff --git {a} {b}")];
    match (old, new) {
        (None, Some(new)) => head.push(format!("new file mode {new}")),
        (Some(old), None) => head.push(format!("deleted file mode {old}")),
        (Some(old), Some(new)) if old != new => {
            head.extend([format!("old mode {old}"), format!("new mode {new}")]);
        }
        _ => {}
    }
    let (a, b) = (old.map_or("/dev/null", |_| &a), new.map_or("/dev/null", |_| &b));
    let mut hunks = "";
    match patch {
        Patch::Text(text) => {
            head.extend([format!("--- {a}"), format!("+++ {b}")]);
            hunks = text;
        }
        Patch::Binary => head.push(format!("Binary files {a} and {b} differ")),
        Patch::TooLarge => {
            head.push(format!("Files {a} and {b} differ, and are too large to show"))
        }
        _ => {}
    }
    let mut text: String = head.into_iter().map(|line| paint(style::STRONG, line) + "\n").collect();
    for line in hunks.split_terminator('\n') {
        let style = match line.as_bytes().first() {
            Some(b'+') => ADDED,
            Some(b'-') => REMOVED,
            Some(b'@') => PLACE,
            _ => Style::new(),
        };
        // Right before the line feed a carriage return does no harm, and a patch needs it.
        let (line, end) = match line.strip_suffix('\r') {
            Some(line) if !is_terminal => (line, "\r\n"),
            _ => (line, "\n"),
        };
        let line = line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
        text += &format!("{style}{line}{style:#}{end}");
    }
    text
}
