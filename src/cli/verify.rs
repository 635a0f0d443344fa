//! `verify`.

use std::process::ExitCode;

use vis_jail::verify::{Finding, Harness, Outcome, Report};

use crate::failure::Failure;
use crate::options::{BackendOption, PolicyOptions};
use crate::style::{self, BAD, FAINT, GOOD, NOTE, STRONG, paint};

/// Probe the policy from inside a real jail
#[derive(clap::Args)]
#[command(after_help = "It touches only canaries of its own, and exits with 1 if a probe fails.

Examples:
  vis-jail verify --all
  vis-jail verify --format junit > verify.xml")]
pub struct Args {
    /// How to print the report
    #[arg(long, default_value = "text")]
    format: Format,
    /// In text, also list the probes that pass
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    backend: BackendOption,
    #[command(flatten)]
    policy: PolicyOptions,
}

#[derive(Clone, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Junit,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let report = Harness::new(args.policy.load_for_run()?).backend(args.backend.chosen()).run()?;
    for warning in &report.warnings {
        anstream::eprintln!("vis-jail: {}", paint(NOTE, warning));
    }
    style::print(match args.format {
        Format::Text => text(&report, args.all),
        Format::Json => style::json(&report.to_json()),
        Format::Junit => report.to_junit(),
    })?;
    Ok(if report.holds() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn text(report: &Report, all: bool) -> String {
    let mut groups: Vec<(&str, Vec<&Finding>)> = Vec::new();
    for probe in &report.probes {
        match groups.iter_mut().find(|(name, _)| *name == probe.group()) {
            Some((_, probes)) => probes.push(probe),
            None => groups.push((probe.group(), vec![probe])),
        }
    }
    let mut lines = Vec::new();
    for (name, probes) in groups {
        lines.push(format!("{}  {}", paint(STRONG, format!("{name:11}")), tally(&probes)));
        lines.extend(probes.into_iter().filter(|it| all || it.outcome != Outcome::Pass).map(line));
    }
    let conclusion = match report.backend {
        None => paint(BAD, "THERE IS NO JAIL: jail.enabled is false"),
        Some(backend) if report.holds() => paint(GOOD, format!("no probe failed on {backend}")),
        Some(backend) => paint(BAD, format!("THE POLICY DOES NOT HOLD on {backend}")),
    };
    let (lines, total) = (lines.join("\n"), tally(&report.probes.iter().collect::<Vec<_>>()));
    format!(
        "{lines}\n\n{conclusion}: {total}\n{}",
        paint(FAINT, format!("policy {}", report.policy))
    )
}

fn tally(probes: &[&Finding]) -> String {
    let outcomes = [
        (Outcome::Pass, "passed"),
        (Outcome::Fail, "failed"),
        (Outcome::KnownGap, "in a known gap"),
        (Outcome::Inconclusive, "inconclusive"),
    ];
    let counts = outcomes.into_iter().filter_map(|(outcome, words)| {
        let count = probes.iter().filter(|probe| probe.outcome == outcome).count();
        (count > 0).then(|| format!("{count} {words}"))
    });
    counts.collect::<Vec<_>>().join(", ")
}

fn line(probe: &Finding) -> String {
    let (id, meaning) = (paint(FAINT, &probe.id), vis_jail::text::printable(&probe.meaning));
    let style = match probe.outcome {
        Outcome::Pass => {
            let ability = if probe.allowed { "can" } else { "cannot" };
            return format!("  {}  {ability} {meaning}  {id}", paint(GOOD, probe.outcome));
        }
        Outcome::Fail => BAD,
        _ => NOTE,
    };
    let explanation = paint(FAINT, style::with_tildes(&probe.explanation()));
    format!("  {}  {meaning}  {id}\n    {explanation}", paint(style, probe.outcome))
}
