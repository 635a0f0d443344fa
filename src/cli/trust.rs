//! `vis-jail trust`: shows what the project's files widen, and approves it.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anstyle::Style;
use vis_jail::config::Review;
use vis_jail::policy::Sourced;
use vis_jail::text::printable;

use crate::failure::{Failure, USAGE};
use crate::options::PolicyOptions;
use crate::style::{self, FAINT, GOOD, STRONG, paint};

/// Show what the project's config files widen, and approve it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  vis-jail trust\n  vis-jail trust --revoke")]
pub struct Args {
    /// Approve without asking
    #[arg(long, short, group = "action")]
    yes: bool,
    /// Withdraw this project's approval
    #[arg(long, group = "action")]
    revoke: bool,
    /// List every approved file
    #[arg(long, group = "action")]
    list: bool,
    #[command(flatten)]
    policy: PolicyOptions,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    let loader = args.policy.loader();
    if args.list {
        loader
            .approved_files()?
            .iter()
            .try_for_each(|file| style::print(printable(file.display())))?;
    } else if args.revoke {
        let files = loader.revoke()?;
        if files.is_empty() {
            style::print("Nothing is approved here.")?;
        }
        files.iter().try_for_each(|file| {
            style::print(printable(format!("Revoked {}", style::short(file))))
        })?;
    } else {
        approve(&loader.review()?, args.yes)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn approve(review: &Review, yes: bool) -> Result<(), Failure> {
    if review.files().next().is_none() && review.new_workspace().is_none() {
        return style::print("This project has no config file, so there is nothing to approve.");
    }
    style::print(describe(review))?;
    if review.is_approved() {
        return style::print(paint(GOOD, "Already approved."));
    }
    // Even files that only narrow are pinned, since a flag can turn a list of theirs into a grant.
    let harmless = review.widenings().is_empty() && review.new_workspace().is_none();
    if !yes && !can_ask() {
        let message = "not approved: there is no terminal to ask on; to approve, add --yes";
        return if harmless { Ok(()) } else { Err(Failure::new(USAGE, message)) };
    }
    if !yes {
        ask()?;
    }
    review.approve()?;
    style::print(paint(GOOD, "Approved."))
}

/// Asks on the terminal, on behalf of a command that is about to run.
pub fn offer(review: &Review) -> Result<(), Failure> {
    anstream::eprint!("{}", describe(review));
    ask()?;
    Ok(review.approve()?)
}

/// Piped input belongs to the command, and is never taken for an answer.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

fn ask() -> Result<(), Failure> {
    // What was typed or pasted before the question is no answer to it.
    let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
    anstream::eprint!("{} ", paint(STRONG, "Approve? [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match &*answer.trim().to_lowercase() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::new(USAGE, "not approved")),
    }
}

fn describe(review: &Review) -> String {
    let mut text = String::new();
    if let Some(folder) = review.new_workspace() {
        text +=
            &paint(STRONG, format_args!("The workspace would grow to {}.", style::short(folder)));
        text.push('\n');
    }
    if review.files().next().is_none() {
        return text;
    }
    text += &match review.widenings() {
        [] => "This project's config only narrows the jail, so it needs no approval.\n".into(),
        all => {
            format!("{}\n{}", paint(STRONG, "This project's config widens the jail:"), list(all))
        }
    };
    if !review.dormant_roots().is_empty() {
        text += "It defines these roots, which apply once any of your files allows them:\n";
        text += &list(review.dormant_roots());
    }
    text + &paint(FAINT, format_args!("For CI: --trust {}", review.hash())) + "\n"
}

pub fn list(widenings: &[Sourced<String>]) -> String {
    let rows =
        widenings.iter().map(|each| [style::with_tildes(&each.value), style::place(&each.origin)]);
    style::table([Style::new(), FAINT], rows)
}
