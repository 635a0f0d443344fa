//! `doctor`: what each backend can enforce on this host, from really trying it.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use serde_json::json;
use vis_jail::events::Event;
use vis_jail::policy::Policy;
use vis_jail::text::shell_word;
use vis_jail::{Backend, Jail};

use crate::failure::Failure;
use crate::options::PolicyOptions;
use crate::style::{self, BAD, FAINT, GOOD, NOTE, STRONG, paint};
use crate::sync::lock;

/// Try each backend on this host, and show what it enforces and how to fix what it cannot
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vis-jail doctor")]
pub struct Args {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Print the AppArmor profile that lets this command use namespaces on Ubuntu
    #[arg(long, conflicts_with = "json")]
    apparmor: bool,
    #[command(flatten)]
    policy: PolicyOptions,
}

/// It reads the launcher's own environment through `/proc`, or signals it, if the jail leaks.
const PROBE: &str = "echo started
    grep -qs vis-jail /proc/$1/cmdline && head -c 1 /proc/$1/environ >/dev/null 2>&1 && echo read the launcher
    [ $1 -gt 99 ] && kill -0 $1 2>/dev/null && echo signalled the launcher
    exit 0";

type Warnings = Arc<Mutex<BTreeSet<String>>>;

struct Finding {
    backend: Backend,
    /// Why it cannot enforce the policy here.
    failure: Option<String>,
    fixes: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    if args.apparmor {
        style::print(apparmor_profile(&std::env::current_exe()?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let warnings = Warnings::default();
    let warn = |text: String| lock(&warnings).insert(text);
    let policy = args.policy.load().ok().filter(Policy::confines);
    if policy.is_none() {
        warn(
            "your config starts no jail here, so the defaults were tried; see `vis-jail check`"
                .into(),
        );
    }
    let policy = policy
        .map_or_else(|| vis_jail::config::Loader::new().vanilla().no_workspace().preview(), Ok)?;

    let backends = Backend::ALL.iter().filter(|backend| backend.is_native());
    let findings: Vec<Finding> =
        backends.map(|&backend| examine(backend, &policy, &warnings)).collect();
    let warnings = lock(&warnings);
    style::print(if args.json {
        as_json(&findings, &warnings)
    } else {
        as_text(&findings, &warnings)
    })?;
    Ok(u8::from(chosen(&findings).is_none()).into())
}

fn apparmor_profile(program: &Path) -> String {
    // AppArmor reads a path as a pattern, and an escaped byte as itself.
    let escape = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("\\x{byte:02x}"),
    };
    let path: String = program.as_os_str().as_encoded_bytes().iter().map(escape).collect();
    include_str!("../../profiles/apparmor/vis-jail").replace("/usr/local/bin/vis-jail", &path)
}

fn chosen(findings: &[Finding]) -> Option<Backend> {
    findings.iter().find(|finding| finding.failure.is_none()).map(|finding| finding.backend)
}

fn examine(backend: Backend, policy: &Policy, warnings: &Warnings) -> Finding {
    let warnings = Arc::clone(warnings);
    let jail = Jail::builder(policy.clone()).backend(backend).on_event(move |event| {
        if let Event::Warning { message } = event {
            lock(&warnings).insert(message.clone());
        }
    });
    let launcher = std::process::id().to_string();
    let output = jail.start().and_then(|jail| jail.shell(PROBE).args(["sh", &launcher]).output());
    let names_its_fix = matches!(output, Err(vis_jail::Error::Unenforceable { .. }));
    let failure = match output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()) {
        Ok(said) if said == "started\n" => None,
        Ok(said) => Some(match said.strip_prefix("started\n") {
            Some(leaks) => {
                format!("the jail does not hold: a command {}", leaks.trim().replace('\n', ", "))
            }
            None => "a shell does not run in the jail".into(),
        }),
        Err(error) => Some(error.to_string()),
    };
    let lacks_namespaces = backend == Backend::Namespaces && failure.is_some() && !names_its_fix;
    Finding {
        backend,
        failure,
        fixes: if lacks_namespaces { namespace_fixes() } else { Vec::new() },
    }
}

/// The settings of this host that stand in the way of namespaces, each with its remedy.
fn namespace_fixes() -> Vec<String> {
    let is = |file: &str, value: &str| {
        std::fs::read_to_string(file).is_ok_and(|text| text.trim() == value)
    };
    let filtered =
        std::fs::read_to_string("/proc/self/status").is_ok_and(|it| it.contains("Seccomp:\t2"));
    let program = shell_word(std::env::current_exe().unwrap_or_default());
    let apparmor = format!(
        "{program} doctor --apparmor | sudo tee /etc/apparmor.d/vis-jail && \
         sudo apparmor_parser -r /etc/apparmor.d/vis-jail"
    );
    let fixes = [
        (is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1"), apparmor.as_str()),
        (
            is("/proc/sys/user/max_user_namespaces", "0"),
            "sudo sysctl user.max_user_namespaces=16384",
        ),
        (
            is("/proc/sys/kernel/unprivileged_userns_clone", "0"),
            "sudo sysctl kernel.unprivileged_userns_clone=1",
        ),
        (
            filtered,
            "in Docker: --security-opt seccomp=unconfined --security-opt systempaths=unconfined",
        ),
    ];
    fixes.into_iter().filter(|(applies, _)| *applies).map(|(_, fix)| fix.to_owned()).collect()
}

fn as_text(findings: &[Finding], warnings: &BTreeSet<String>) -> String {
    let mut text = String::new();
    for Finding { backend, failure, fixes } in findings {
        let verdict = match failure {
            Some(_) => paint(BAD, "cannot enforce this policy here"),
            None if Some(*backend) == chosen(findings) => paint(GOOD, "works, and is the one used"),
            None => paint(GOOD, "works"),
        };
        text += &format!("{}: {verdict}\n", paint(STRONG, backend));
        let reasons =
            failure.iter().flat_map(|failure| failure.lines()).map(|line| line.trim().to_owned());
        for line in reasons.chain(fixes.iter().map(|fix| format!("fix: {fix}"))) {
            text += &format!("  {}\n", vis_jail::text::printable(line));
        }
        let same_as = findings.iter().filter(|it| it.failure.is_none()).map(|it| it.backend);
        let same_as = same_as
            .take_while(|it| it != backend)
            .find(|it| it.differences() == backend.differences());
        match same_as {
            _ if failure.is_some() => {}
            Some(other) => text += &format!("  {}\n", paint(FAINT, format!("as {other}"))),
            None => {
                let rows =
                    backend.differences().into_iter().map(|(what, how)| [what.into(), how.into()]);
                text += &style::table([FAINT, Default::default()], rows);
            }
        }
    }
    for warning in warnings {
        text += &format!("{} {}\n", paint(NOTE, "warning"), vis_jail::text::printable(warning));
    }
    text
}

fn as_json(findings: &[Finding], warnings: &BTreeSet<String>) -> String {
    let backends = findings.iter().map(|Finding { backend, failure, fixes }| {
        let differences = backend.differences().into_iter().map(|(what, how)| (what.into(), how.into()));
        let differences: serde_json::Map<_, _> = differences.collect();
        json!({"name": backend, "works": failure.is_none(), "failure": failure, "fixes": fixes, "differences": differences})
    });
    style::json(
        &json!({"chosen": chosen(findings), "backends": backends.collect::<Vec<_>>(), "warnings": warnings}),
    )
}
