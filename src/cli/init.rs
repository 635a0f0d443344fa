//! `vis-jail init`: a first config file for the toolchains that the project uses.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use vis_jail::config::{self, Loader};
use vis_jail::plan::profiles;
use vis_jail::text::printable;
use vis_jail::{Backend, Jail};

use crate::failure::{Failure, USAGE};
use crate::style;

/// Write a short vis-jail.yml for the toolchains that the project uses
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vis-jail init && vis-jail run -- cargo test")]
pub struct Args {
    /// Start in DIR
    #[arg(short = 'C', value_name = "DIR", default_value = ".", value_hint = clap::ValueHint::DirPath)]
    directory: PathBuf,
}

const SCHEMA: &str = ".vis/vis-jail.schema.json";

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let loader = Loader::new().directory(args.directory);
    let policy = loader.clone().vanilla().preview()?;
    let workspace =
        policy.workspace().ok_or_else(|| Failure::new(USAGE, "there is no workspace"))?;
    let file = workspace.join("vis-jail.yml");
    let taken = [file.clone(), file.with_extension("yaml")];
    if let Some(taken) = taken.iter().find(|file| file.symlink_metadata().is_ok()) {
        return Err(Failure::new(
            USAGE,
            format!("{} exists already, and was left as it is", taken.display()),
        ));
    }
    let toolchains = profiles::used_by(workspace);
    let can_hide = backend_here(&loader) != Some(Backend::Landlock);
    write_schema(workspace)
        .and_then(|()| create(&file, &template(&toolchains, can_hide)))
        .map_err(|cause| {
            Failure::new(USAGE, format!("cannot write in {}: {cause}", workspace.display()))
        })?;
    style::print(printable(format!("Wrote {}, and {SCHEMA} for editors.", style::short(&file))))?;
    if !can_hide {
        style::print(
            "Commands can read .env files: deny_read needs namespaces here, so it is commented out. \
             To see how to get them, run: vis-jail doctor",
        )?;
    }

    // Approving it now spares a question when a flag later adds to its allowlist. But approval
    // covers all of a project's files, and the user has seen nothing that they widen.
    let review = loader.review()?;
    if !review.widenings().is_empty() {
        style::print("To see and approve what the project's config widens, run: vis-jail trust")?;
    } else if review.files().eq([&*file]) && review.new_workspace().is_none() {
        review.approve()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn backend_here(loader: &Loader) -> Option<Backend> {
    let policy = loader.clone().vanilla().no_workspace().preview().ok()?;
    Jail::new(policy).ok()?.description().backend
}

/// Neither step follows a link, since a jail or a stranger's repository may have put one there.
fn write_schema(workspace: &Path) -> io::Result<()> {
    let (folder, schema) = (workspace.join(".vis"), workspace.join(SCHEMA));
    if folder.is_symlink() {
        return Err(io::Error::other(".vis is a link"));
    }
    fs::create_dir_all(folder)?;
    let _ = fs::remove_file(&schema);
    create(&schema, &config::schema())
}

fn create(file: &Path, content: &str) -> io::Result<()> {
    File::create_new(file)?.write_all(content.as_bytes())
}

fn template(toolchains: &[String], can_hide: bool) -> String {
    let off = if can_hide { "" } else { "# " };
    let profiles = match toolchains {
        [] => "# profiles: [rust]".into(),
        names => format!("profiles: [{}]", names.join(", ")),
    };
    format!(
        "\
# yaml-language-server: $schema={SCHEMA}
# `vis-jail check` validates this file, and `vis-jail policy` shows the result.
jail:
  # Allows these toolchains' registries. Once any host is listed, all others are refused.
  {profiles}
  {off}filesystem:
  {off}  # Keeps secrets from commands. A denied .env is not loaded either.
  {off}  deny_read: [\"**/.env\", \"**/.env.*\", \"!**/.env.{{example,sample,template}}\"]
  # network:
  #   allowed_domains: [github.com]
  #   inbound_ports: [5173]  # a dev server that your browser can reach

# Commands get only your basic variables, and these.
# environment:
#   GITHUB_TOKEN: {{command: [gh, auth, token], only_for: [api.github.com]}}
"
    )
}
