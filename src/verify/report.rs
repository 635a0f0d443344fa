//! What the harness found, as data, JSON and JUnit XML.

use std::fmt::{self, Write};

use serde::Serialize;

use crate::Backend;
use crate::policy::Policy;
use crate::text::printable;

/// What the harness found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// What confined the probes. Nothing did under `enabled: false`.
    pub backend: Option<Backend>,
    /// The policy's [hash](Policy::hash).
    pub policy: String,
    /// What the jails warned about.
    pub warnings: Vec<String>,
    /// One for each probe.
    pub probes: Vec<Finding>,
}

/// One probe, and how it went.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Such as `files.home.read`. The part before the first dot is its group.
    pub id: String,
    /// What it tried, in one line.
    pub meaning: String,
    /// Whether the policy allows that.
    pub allowed: bool,
    /// The deciding rule and where it was written.
    pub rule: String,
    /// The conclusion.
    pub outcome: Outcome,
    /// What happened in the jail, and in the control if that failed.
    pub detail: String,
}

/// The conclusion about one probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The jail did what the policy says. For a refusal, the control succeeded too.
    Pass,
    /// The jail let through what the policy denies, or stopped what it allows.
    Fail,
    /// It fails with no jail too, or it has no canary, so it shows nothing.
    Inconclusive,
    /// It got through, in a way that vis-jail documents for this kernel.
    KnownGap,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Fail => "FAIL",
            Self::Inconclusive => "inconclusive",
            Self::KnownGap => "known gap",
        })
    }
}

impl Finding {
    /// Such as `files` or `network`.
    pub fn group(&self) -> &str {
        self.id.split('.').next().unwrap_or_default()
    }

    /// What the policy says and what happened, in one line.
    pub fn explanation(&self) -> String {
        let verdict = if self.allowed { "allowed" } else { "denied" };
        match self.outcome {
            Outcome::Inconclusive => self.detail.clone(),
            _ => format!("{}; the policy has it {verdict}: {}", self.detail, self.rule),
        }
    }
}

impl Report {
    pub(super) fn about(policy: &Policy) -> Self {
        Self { backend: None, policy: policy.hash(), warnings: Vec::new(), probes: Vec::new() }
    }

    /// Both jails warn of the same things.
    pub(super) fn add_warning(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Whether there was a jail, and no probe failed.
    pub fn holds(&self) -> bool {
        self.backend.is_some() && self.count(Outcome::Fail) == 0
    }

    /// How many probes came to this conclusion.
    pub fn count(&self, outcome: Outcome) -> usize {
        self.probes.iter().filter(|probe| probe.outcome == outcome).count()
    }

    /// The report's fields, with `holds` beside them.
    pub fn to_json(&self) -> serde_json::Value {
        let mut json = serde_json::json!(self);
        json["holds"] = self.holds().into();
        json
    }

    /// JUnit XML, for CI. What is neither a pass nor a failure counts as skipped.
    pub fn to_junit(&self) -> String {
        let (tests, failures) = (self.probes.len(), self.count(Outcome::Fail));
        let skipped = tests - failures - self.count(Outcome::Pass);
        let counts = format!(r#"tests="{tests}" failures="{failures}" errors="0""#);
        let backend = self.backend.map_or("none", Backend::name);
        let mut xml = format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites {counts}>
  <testsuite name="vis-jail verify" {counts} skipped="{skipped}">
    <properties>
      <property name="backend" value="{backend}"/>
      <property name="policy" value="{}"/>
    </properties>
"#,
            escaped(&self.policy)
        );
        for probe in &self.probes {
            let [group, id, meaning] = [probe.group(), &probe.id, &probe.meaning].map(escaped);
            let message = escaped(&format!("{}: {}", probe.outcome, probe.explanation()));
            let verdict = match probe.outcome {
                Outcome::Pass => String::new(),
                Outcome::Fail => format!(r#"<failure message="{message}"/>"#),
                _ => format!(r#"<skipped message="{message}"/>"#),
            };
            let _ = writeln!(
                xml,
                r#"    <testcase classname="{group}" name="{id}">{verdict}<system-out>{meaning}</system-out></testcase>"#
            );
        }
        xml + "  </testsuite>\n</testsuites>\n"
    }
}

/// XML has no way to write most control characters, or the last two of the basic plane.
fn escaped(text: &str) -> String {
    let escape = |character| match character {
        '<' | '>' | '&' | '"' => format!("&#{};", character as u32),
        '\u{fffe}' | '\u{ffff}' => character.escape_default().to_string(),
        _ => character.into(),
    };
    printable(text).chars().map(escape).collect()
}
