//! `vis-jail policy`: the effective policy, and where each part came from.

use std::process::ExitCode;

use anstyle::Style;
use serde_json::{Map, Value, json};
use vis_jail::policy::{Policy, Setting};

use crate::failure::Failure;
use crate::options::PolicyOptions;
use crate::style::{self, FAINT, NOTE, STRONG, paint};

/// Show the effective policy, and where each part came from
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vis-jail policy --profile rust")]
pub struct Args {
    /// Print it as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let policy = args.policy.load()?;
    style::print(if args.json { as_json(&policy) } else { as_text(&policy) })?;
    for warning in policy.warnings().iter().filter(|_| !args.json) {
        anstream::eprintln!("{}", paint(NOTE, format_args!("vis-jail: {warning}")));
    }
    Ok(ExitCode::SUCCESS)
}

fn as_text(policy: &Policy) -> String {
    let mut rows = Vec::new();
    for settings in policy.settings().chunk_by(|one, other| one.key == other.key) {
        let mut key = settings[0].key.clone();
        for Setting { value, note, origin, .. } in settings {
            rows.push([std::mem::take(&mut key), style::with_tildes(value), style::place(origin)]);
            rows.extend(
                note.iter().map(|note| [String::new(), format!("  {note}"), String::new()]),
            );
        }
    }
    rows.push(["hash".into(), policy.hash(), String::new()]);
    style::table([STRONG, Style::new(), FAINT], rows)
}

fn as_json(policy: &Policy) -> String {
    let item = |Setting { value, note, origin, .. }: &Setting| json!({"value": value, "origin": origin.to_string(), "note": note});
    let settings = policy.settings();
    let by_key = settings.chunk_by(|one, other| one.key == other.key);
    let settings: Map<_, Value> =
        by_key.map(|all| (all[0].key.clone(), all.iter().map(item).collect())).collect();
    style::json(&json!({
        "version": 1,
        "hash": policy.hash(),
        "files": policy.sources().iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>(),
        "settings": settings,
        "warnings": policy.warnings(),
    }))
}
