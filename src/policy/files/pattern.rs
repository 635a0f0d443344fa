//! Path patterns, as deny lists and gitignore files write them.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::wildcard::Wildcard;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Segment {
    Name(OsString),
    Wildcard(Wildcard),
    /// `**`: any number of segments, zero too.
    AnyDepth,
}

/// A pattern over absolute paths. A match covers everything under it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PathPattern {
    text: String,
    /// From the root down.
    pub(crate) segments: Vec<Segment>,
    pub(crate) exception: bool,
    /// A gitignore line that ends in `/`.
    pub(crate) folders_only: bool,
}

impl PathPattern {
    /// Parses an absolute, `~/` or relative pattern; a leading `!` makes it an exception.
    /// `anchor` and `home` are taken literally, whatever characters they hold.
    pub fn parse(text: &str, anchor: &Path, home: &Path) -> Result<Self, String> {
        let (exception, path) = split_exception(text);
        if path.trim().is_empty() || path.contains('\0') {
            return Err("a pattern must name a path, such as **/.env*".into());
        }
        let (base, rest) = match path.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => (home, rest),
            Some(_) => return Err(format!("write ~/... for your home, or ./{path} for a file")),
            None if path.starts_with('/') => (Path::new("/"), path),
            None => (anchor, path),
        };
        let subtree = if exception { "/**" } else { "" };
        let segments = segments(base, &format!("{rest}{subtree}"), true)
            .map_err(|problem| format!("\"{text}\" is not a valid pattern: {problem}"))?;
        Ok(Self { text: text.into(), segments, exception, folders_only: false })
    }

    /// Parses one line of a gitignore file that lies in `folder`. Comments and blanks give `None`.
    pub(crate) fn parse_gitignore(line: &str, folder: &Path) -> Result<Option<Self>, String> {
        let trimmed = line.trim_end_matches(' ');
        let keeps_a_space = trimmed.ends_with('\\') && trimmed.len() < line.len();
        let text = &line[..trimmed.len() + usize::from(keeps_a_space)];
        let (exception, path) = split_exception(text);
        let folders_only = path.ends_with('/');
        let path = path.trim_end_matches('/');
        if path.is_empty() || text.starts_with('#') {
            return Ok(None);
        }
        let floats = if path.contains('/') { "" } else { "**/" };
        // In gitignore a final `**` is what the folder holds, and not the folder.
        let inside = if path.ends_with("/**") { "/*" } else { "" };
        let segments = segments(folder, &format!("{floats}{path}{inside}"), false)?;
        Ok(Some(Self { text: text.into(), segments, exception, folders_only }))
    }

    /// The pattern for one absolute path, whatever characters it holds.
    pub(crate) fn exactly(path: &Path) -> Self {
        let segments = super::names(path).map(|name| Segment::Name(name.into())).collect();
        Self { text: path.display().to_string(), segments, exception: false, folders_only: false }
    }

    /// Whether it starts with `!`, and so excepts from its own list.
    pub(crate) fn is_exception(&self) -> bool {
        self.exception
    }

    /// The part before the first wildcard.
    pub(crate) fn fixed_prefix(&self) -> PathBuf {
        fixed_prefix(&self.segments)
    }
}

pub(crate) fn fixed_prefix(segments: &[Segment]) -> PathBuf {
    let names = segments.iter().map_while(|segment| match segment {
        Segment::Name(name) => Some(name.as_os_str()),
        _ => None,
    });
    std::iter::once("/".as_ref()).chain(names).collect()
}

impl fmt::Display for PathPattern {
    /// The pattern as it was written.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn split_exception(text: &str) -> (bool, &str) {
    text.strip_prefix('!').map_or((false, text), |rest| (true, rest))
}

fn segments(base: &Path, rest: &str, braces: bool) -> Result<Vec<Segment>, String> {
    let mut segments: Vec<_> = super::names(base).map(|name| Segment::Name(name.into())).collect();
    for text in rest.split('/') {
        match (text, segments.last()) {
            ("" | ".", _) | ("**", Some(Segment::AnyDepth)) => {}
            ("..", Some(Segment::Name(_)) | None) => drop(segments.pop()),
            ("..", _) => return Err("`..` cannot follow a wildcard".into()),
            ("**", _) => segments.push(Segment::AnyDepth),
            _ => {
                let wildcard = Wildcard::parse(text, braces)?;
                let name = wildcard.plain().map(|name| Segment::Name(name.into()));
                segments.push(name.unwrap_or(Segment::Wildcard(wildcard)));
            }
        }
    }
    Ok(segments)
}
