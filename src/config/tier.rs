//! One config file, read and validated.

use std::path::{Path, PathBuf};

use super::Problem;
use super::document::Document;
use super::hints::Excerpt;
use super::reader::{Findings, FromYaml, Reader};
use super::yaml::{self, Value};
use crate::host::text_file;
use crate::policy::summary::sha256;
use crate::policy::{Launcher, Sourced};

const BLOCKS: [&str; 3] = ["workspace", "jail", "environment"];

pub(super) struct Tier {
    pub path: PathBuf,
    pub document: Document,
    /// The launcher's variables that it reads through `${NAME}`.
    pub expanded: Vec<Sourced<String>>,
    /// The three blocks, in a form that only their meaning changes.
    canonical: String,
}

impl Tier {
    /// If this adds a problem to `findings`, the tier is incomplete, and fit only for finding more.
    pub(super) fn read(
        path: &Path,
        anchors: &[PathBuf],
        launcher: &Launcher,
        findings: &mut Findings,
    ) -> Option<Self> {
        let text = match text_file::read(path).map(String::from_utf8) {
            Ok(Ok(text)) => text,
            Ok(Err(error)) => {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                let line = valid.split(|&byte| byte == b'\n').count() as u32;
                let problem = Problem::of_file(path, "is not UTF-8; save the file as UTF-8");
                findings.problems.push(Problem { line: Some(line), ..problem });
                return None;
            }
            Err(cause) => {
                findings.problems.push(Problem::of_file(path, format!("cannot read it: {cause}")));
                return None;
            }
        };
        Self::from_text(path, &text, anchors, launcher, findings)
    }

    /// `path` only names the text in messages, unless it is absolute.
    pub(super) fn from_text(
        path: &Path,
        text: &str,
        anchors: &[PathBuf],
        launcher: &Launcher,
        findings: &mut Findings,
    ) -> Option<Self> {
        let mut reader = Reader::new(path, text, launcher, anchors, findings);
        // Vis writes this file, and what it keeps under `environment` is not for commands.
        let is_state =
            path.strip_prefix(&launcher.home).is_ok_and(|rest| rest == Path::new(".vis/state.yml"));
        let parsed = parse(text, is_state, &mut reader);
        if reader.problems > 0 {
            reader.look_for_false_spaces();
        }
        let (document, canonical) = parsed?;
        let expanded = reader.expanded;
        if let (Some(one), Some(other)) =
            (&document.jail.keychain, &document.jail.mach_services.keychain)
            && one.value != other.value
        {
            let message = "contradicts jail.keychain; keep one of the two";
            findings.problems.push(Problem::at(
                &other.origin,
                Some("jail.mach_services.keychain"),
                message,
            ));
            return None;
        }
        Some(Self { path: path.into(), document, expanded, canonical })
    }

    pub(super) fn file(&self) -> Option<&PathBuf> {
        Some(&self.path).filter(|path| path.is_absolute())
    }

    /// What an approval pins.
    pub(super) fn digest(&self) -> String {
        sha256(self.canonical.as_bytes())
    }
}

fn parse(text: &str, skip_environment: bool, reader: &mut Reader) -> Option<(Document, String)> {
    let refuse =
        |error: yaml::SyntaxError| reader.record(error.line, Excerpt::KeyOnly, |_| error.message);
    let mut root = yaml::parse(text).map_err(refuse).ok()?;
    let mut canonical = String::new();
    if let Value::Map(entries) = &mut root.value {
        if skip_environment {
            *entries = entries.iter().filter(|entry| entry.key != "environment").cloned().collect();
        }
        let blocks = entries.iter().filter(|entry| BLOCKS.contains(&&*entry.key));
        yaml::write_canonical_map(blocks.collect(), &mut canonical);
    }
    Some((Document::read(&root, reader)?, canonical))
}
