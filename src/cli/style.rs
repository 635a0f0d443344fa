//! How the commands that explain look: colours, columns and short paths.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use vis_jail::policy::Origin;
use vis_jail::text::printable;

use crate::failure::Failure;

pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const NOTE: Style = AnsiColor::Yellow.on_default();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();

/// A longer cell pushes its own row out, and not the whole column.
const WIDEST_COLUMN: usize = 56;

/// Inert text in a style. `anstream` takes the style out where the output is no terminal.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", printable(text))
}

/// Prints lines on stdout. A reader that has gone, such as `head`, is no failure.
pub fn print(text: impl Display) -> Result<(), Failure> {
    match writeln!(anstream::stdout(), "{}", text.to_string().trim_end()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Aligned rows, with one style for each column.
pub fn table<const N: usize>(
    styles: [Style; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(printable)).collect();
    let length = |cell: &String| cell.chars().count();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let lengths = rows.iter().map(|row| length(&row[column]));
        lengths.filter(|&length| length <= WIDEST_COLUMN).max().unwrap_or(0)
    });
    let mut text = String::new();
    for row in &rows {
        let mut gap = 2;
        let used = row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        for ((cell, style), width) in row[..used].iter().zip(styles).zip(widths) {
            text += &format!("{:gap$}{style}{cell}{style:#}", "");
            gap = width.saturating_sub(length(cell)) + 2;
        }
        text.push('\n');
    }
    text
}

/// Colours a config error: headings stand out, and quoted lines stand back.
pub fn report(text: &str) -> String {
    let line = |line: &str| match line {
        _ if line.starts_with(' ') => paint(FAINT, line),
        _ if line.ends_with(':') && !line.starts_with('-') => paint(BAD, line),
        _ => line.to_owned(),
    };
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// A path with `~` for the home directory.
pub fn short(path: &Path) -> String {
    with_tildes(&path.to_string_lossy())
}

/// Text with `~` for the home directory, wherever a word starts with it.
pub fn with_tildes(text: &str) -> String {
    match std::env::home_dir().filter(|home| home.parent().is_some()) {
        Some(home) => {
            format!(" {text}").replace(&format!(" {}", home.join("").display()), " ~/")[1..].into()
        }
        None => text.into(),
    }
}

pub fn place(origin: &Origin) -> String {
    match origin {
        Origin::File { path, line } => format!("{}:{line}", short(path)),
        other => other.to_string(),
    }
}

/// JSON in which nothing acts on a terminal. Serialising escapes only the ASCII controls.
pub fn json(value: &serde_json::Value) -> String {
    let escape = |each: char| match each {
        '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
            format!("\\u{:04x}", each as u32)
        }
        _ => each.into(),
    };
    format!("{value:#}").chars().map(escape).collect()
}
