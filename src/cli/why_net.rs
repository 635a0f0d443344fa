//! `vis-jail why net`: the gate's own decisions, with no lookup and no connection.

use vis_jail::policy::Policy;
use vis_jail::policy::network::{Method, Target, Verdict};

use crate::failure::{Failure, USAGE};
use crate::why::Answer;

/// `[METHOD] URL|HOST:PORT`, as clap gives it.
#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct Args {
    /// An HTTP method [default for a URL: GET]
    method: Option<String>,
    /// Where the command would connect
    #[arg(value_name = "URL|HOST:PORT")]
    target: String,
}

pub fn answer(policy: &Policy, args: &Args) -> Result<Answer, Failure> {
    let usage = |message| Failure::new(USAGE, message);
    let (target, path) = locate(&args.target).map_err(usage)?;
    let method = args.method.as_deref().or(path.and(Some("GET"))).map(Method::parse);
    let method = method.transpose().map_err(usage)?.map(|method| method.to_string());
    let (network, path) = (policy.network(), path.unwrap_or("/"));

    let connection = network.decide(&target, &vis_jail::egress::own_addresses()?);
    let is_limited = connection.is_allowed() && network.limits_requests(&target);
    let request =
        method.as_ref().filter(|_| is_limited).map(|m| network.decide_request(&target, m, path));
    let deciding = request.as_ref().unwrap_or(&connection);
    let mut reasons: Vec<String> = request.iter().map(Verdict::reason).collect();
    if deciding.is_allowed() || request.is_none() {
        reasons.insert(0, connection.reason());
    }
    if is_limited && request.is_none() {
        reasons.push("rules limit its requests, so it carries only HTTP".into());
    }
    if deciding.is_allowed() && target.host.name().is_some() && !target.host.is_loopback() {
        reasons.push("its addresses are checked when it is reached".into());
    }
    Ok(Answer {
        allowed: deciding.is_allowed(),
        subject: method
            .as_ref()
            .map_or(format!("net {target}"), |m| format!("net {m} {target}{path}")),
        reason: reasons.join("; "),
        origin: None,
        fixes: deciding.fix().into_iter().collect(),
    })
}

/// Gives the target, and the path of an HTTP URL just as it is written. A bare host means HTTPS.
fn locate(text: &str) -> Result<(Target, Option<&str>), String> {
    let (scheme, rest) = text.split_once("://").map_or((None, text), |(a, b)| (Some(a), b));
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (port, is_http) = match scheme.map(str::to_ascii_lowercase).as_deref() {
        None => (Some(443), !path.is_empty()),
        Some("https") => (Some(443), true),
        Some("http") => (Some(80), true),
        Some("ssh") => (Some(22), false),
        Some(_) => (None, false),
    };
    let target = Target::parse(authority.rsplit('@').next().unwrap_or_default(), port)?;
    Ok((target, is_http.then_some(if path.is_empty() { "/" } else { path })))
}
