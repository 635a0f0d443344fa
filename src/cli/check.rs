//! `vis-jail check`: validates every config file.

use std::process::ExitCode;

use serde_json::json;
use vis_jail::config::{Checked, ConfigError};
use vis_jail::policy::Sourced;
use vis_jail::text::printable;

use crate::failure::{Failure, USAGE};
use crate::options::PolicyOptions;
use crate::style::{self, GOOD, NOTE, paint};
use crate::trust;

/// Validate every config file, and report all problems at once
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  vis-jail check\n  vis-jail check --schema > vis-jail.schema.json"
)]
pub struct Args {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Print the JSON Schema of a config file instead
    #[arg(long, conflicts_with = "json")]
    schema: bool,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    if args.schema {
        style::print(vis_jail::config::schema())?;
        return Ok(ExitCode::SUCCESS);
    }
    let checked = args.policy.loader().check();
    let status = if checked.is_ok() { 0 } else { USAGE };
    style::print(if args.json { as_json(&checked) } else { as_text(&checked?) })?;
    Ok(status.into())
}

fn as_text(checked: &Checked) -> String {
    let line = |style, label, text: &str| format!("{} {}\n", paint(style, label), printable(text));
    let mut text = String::new();
    if checked.files.is_empty() {
        text += "No config file was found, so the defaults apply.\n";
    }
    for file in &checked.files {
        text += &line(GOOD, "ok     ", &style::short(file));
    }
    for warning in &checked.warnings {
        text += &line(NOTE, "warning", warning);
    }
    for Sourced { value: root, origin } in &checked.unused_roots {
        let note = format!(
            "{}: nothing allows the root {root}; to grant it, add it to jail.filesystem.allow",
            style::place(origin)
        );
        text += &line(NOTE, "note   ", &note);
    }
    if !checked.unapproved.is_empty() {
        text +=
            &line(NOTE, "note   ", "commands run only once `vis-jail trust` has approved this:");
        text += &trust::list(&checked.unapproved);
    }
    text
}

fn as_json(checked: &Result<Checked, ConfigError>) -> String {
    let placed = |all: &[Sourced<String>]| -> Vec<_> {
        all.iter()
            .map(|each| json!({"value": each.value, "origin": each.origin.to_string()}))
            .collect()
    };
    let report = match checked {
        Ok(checked) => json!({
            "valid": true,
            "problems": [],
            "files": checked.files.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>(),
            "warnings": checked.warnings,
            "unused_roots": placed(&checked.unused_roots),
            "unapproved": placed(&checked.unapproved),
        }),
        Err(ConfigError::Invalid(problems)) => json!({"valid": false, "problems": problems}),
        Err(other) => json!({"valid": false, "problems": [{"message": other.to_string()}]}),
    };
    style::json(&report)
}
