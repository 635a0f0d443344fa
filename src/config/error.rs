//! Why a policy could not be loaded.

use std::path::PathBuf;
use std::{fmt, io};

use super::Review;
use crate::policy::{Origin, Sourced};
use crate::text::printable;

/// Why a policy could not be loaded. Its text is safe for a terminal, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// Files or options are wrong. Every problem that was found is listed.
    #[error("{}", Report(.0))]
    Invalid(Vec<Problem>),
    /// The project's files widen the policy, and the user has not approved them.
    #[error(
        "This project's config widens the jail, and you have not approved it:\n{}\n\
         To approve it, run: vis-jail trust\nTo run without it, add: --no-project",
        bullets(.0.widenings())
    )]
    Unapproved(Box<Review>),
    /// The project's files widen a global policy that is a ceiling.
    #[error(
        "This project's config widens the jail beyond the ceiling that `jail.enabled: true` sets \
         ({}):\n{}\nNo approval lifts a ceiling. Grant it in the global config, or add: --no-project",
        printable(ceiling),
        bullets(widenings)
    )]
    AboveCeiling {
        /// Where the ceiling was set.
        ceiling: Origin,
        /// Each thing that goes beyond it.
        widenings: Vec<Sourced<String>>,
    },
    /// A folder cannot be the start directory or the workspace.
    #[error("cannot work in {}: {reason}", printable(path.display()))]
    Directory {
        /// The folder.
        path: PathBuf,
        /// Why not, and what to do.
        reason: String,
    },
    /// The store of approvals cannot be read or written.
    #[error("cannot use {}: {cause}", printable(path.display()))]
    Store {
        /// The store.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
}

fn bullets(widenings: &[Sourced<String>]) -> String {
    let line =
        |each: &Sourced<String>| printable(format_args!("- {} ({})", each.value, each.origin));
    widenings.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// One thing that is wrong in a file or an option.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The file, unless it is an option.
    #[serde(serialize_with = "lossy")]
    pub file: Option<PathBuf>,
    /// The line, counted from 1, unless it is the whole file.
    pub line: Option<u32>,
    /// The dotted key or the flag, if one is to blame.
    pub key: Option<String>,
    /// What is wrong, and the right form.
    pub message: String,
    /// The line as written, without any part that could be a secret.
    pub excerpt: Option<String>,
}

fn lossy<S: serde::Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&path.as_ref().map(|path| path.to_string_lossy()), to)
}

impl Problem {
    pub(super) fn at(origin: &Origin, key: Option<&str>, message: impl Into<String>) -> Self {
        let mut problem = Self { message: message.into(), ..Self::default() };
        problem.key = key.map(str::to_owned);
        match origin {
            Origin::File { path, line } => {
                (problem.file, problem.line) = (Some(path.to_path_buf()), Some(*line));
            }
            other => problem.key = Some(other.to_string()),
        }
        problem
    }

    pub(super) fn of_file(file: impl Into<PathBuf>, message: impl Into<String>) -> Self {
        Self { file: Some(file.into()), message: message.into(), ..Self::default() }
    }
}

impl fmt::Display for Problem {
    /// One line, without the file.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match (&self.key, self.line) {
            (Some(key), Some(line)) => format!("{key} (line {line}): "),
            (Some(key), None) => format!("{key}: "),
            (None, Some(line)) => format!("line {line}: "),
            (None, None) => String::new(),
        };
        f.write_str(&printable(place + &self.message))
    }
}

struct Report<'a>(&'a [Problem]);

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for problems in self.0.chunk_by(|one, other| one.file == other.file) {
            lines.push(match &problems[0].file {
                Some(file) => {
                    format!("Invalid Vis configuration in {}:", printable(file.display()))
                }
                None => "Invalid options:".into(),
            });
            for problem in problems {
                lines.push(format!("- {problem}"));
                if let (Some(line), Some(excerpt)) = (problem.line, &problem.excerpt) {
                    lines.push(format!("  {line:>4} | {}", printable(excerpt)));
                }
            }
        }
        f.write_str(&lines.join("\n"))
    }
}
