//! Other sandboxes, each set up to allow one host. Those on the caller's `PATH` take part.

use std::path::PathBuf;
use std::process::Command;

use crate::rig::{self, Project};

pub const HOST: &str = "allowed.test";

/// A way to run a command: with no jail, in vis-jail, or in a peer.
pub struct Runner {
    pub name: &'static str,
    program: PathBuf,
}

/// `direct` and `vis-jail` come first.
pub fn runners() -> Vec<Runner> {
    let path = std::env::var_os("RIG_CALLER_PATH").unwrap_or_default();
    let peers = ["srt", "codex", "nono", "sandlock"].into_iter().filter_map(|name| {
        let mut places = std::env::split_paths(&path).map(|folder| folder.join(name));
        Some((name, places.find(|program| program.exists())?))
    });
    let ours = [("direct", "env".into()), ("vis-jail", rig::binary())];
    ours.into_iter().chain(peers).map(|(name, program)| Runner { name, program }).collect()
}

impl Runner {
    /// A command that runs the arguments that are added to it. None if this one cannot inspect TLS.
    pub fn command(&self, project: &Project, inspect: bool) -> Option<Command> {
        let mut command = project.command(&self.program);
        let when_inspecting = |text: String| if inspect { text } else { String::new() };
        match self.name {
            "vis-jail" => {
                let rule = when_inspecting(format!("{{host: {HOST}, access: read-only}}"));
                let network = format!("{{allowed_domains: [{HOST}], rules: [{rule}]}}");
                project.global_config(&format!("jail: {{network: {network}}}"));
                command.arg("run")
            }
            "srt" => {
                let tls = when_inspecting(r#", "tlsTerminate": {}"#.into());
                let settings = format!(
                    r#"{{"network": {{"allowedDomains": ["{HOST}"], "deniedDomains": []{tls}}},
                    "filesystem": {{"denyRead": [], "allowWrite": ["."], "denyWrite": []}}}}"#
                );
                command.env("NODE_EXTRA_CA_CERTS", crate::hosts::path("ca.pem"));
                command.arg("-s").arg(project.write("~/srt.json", settings))
            }
            "codex" if inspect => return None,
            "codex" => {
                let settings = format!(
                    "default_permissions = 'p'\nfeatures.network_proxy = true\n[permissions.p]\n\
                     extends = ':workspace'\nnetwork.enabled = true\n\
                     network.allow_local_binding = true\nnetwork.domains = {{'{HOST}' = 'allow'}}\n"
                );
                project.write("~/.codex/config.toml", settings);
                command.arg("sandbox")
            }
            "nono" => {
                let host = if inspect { format!("https://{HOST}/**") } else { HOST.into() };
                command.env("NONO_NO_UPDATE_CHECK", "1");
                command.args(["run", "-s", "--allow", ".", "--allow-domain", &host])
            }
            "sandlock" => {
                command.args(
                    "run -r /usr -r /lib -r /lib64 -r /bin -r /etc -w /dev/null -w .".split(' '),
                );
                if inspect {
                    command.args(["--http-allow", &format!("GET {HOST}/*")]);
                    command.args(["--http-inject-ca", "/etc/ssl/certs/ca-certificates.crt"]);
                }
                command.args(["--net-allow", &format!("{HOST}:80,443")])
            }
            _ => &mut command,
        };
        command.arg("--");
        Some(command)
    }
}
