//! Reads where a request goes and what it does, and holds that to the policy.

use hyper::Uri;
use hyper::header::{HOST, HeaderValue};
use hyper::http::request::Parts;

use super::upstream::Origin;
use crate::egress::failure::Failure;
use crate::egress::gate::{Attempt, Gate};
use crate::policy::network::{Host, Target, Verdict};

/// Frameworks take the method from these, in place of the request's own.
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];
/// And the path from these.
const PATH_OVERRIDES: [&str; 2] = ["x-original-url", "x-rewrite-url"];

/// wget leaves a user name and a password in the URL. They are neither passed on nor shown.
fn authority_of(uri: &Uri) -> Option<&str> {
    uri.authority()?.as_str().rsplit('@').next()
}

pub(super) fn target_of(
    gate: &Gate,
    uri: &Uri,
    default_port: Option<u16>,
) -> Result<Target, Failure> {
    let authority = authority_of(uri).ok_or_else(|| {
        Failure::malformed("this is a proxy, so a request must give its whole URL")
    })?;
    let target = Target::parse(authority, default_port).map_err(Failure::Malformed)?;
    Ok(gate.stand_ins.restore(target))
}

/// The origin that a request to the proxy names.
pub(super) fn origin_of(gate: &Gate, uri: &Uri) -> Result<Origin, Failure> {
    let tls = match uri.scheme_str() {
        None | Some("http" | "ws") => false,
        Some("https" | "wss") => true,
        Some(other) => return Err(Failure::malformed(format!("{other} URLs cannot be proxied"))),
    };
    Ok(Origin {
        target: target_of(gate, uri, Some(Origin::default_port(tls)))?,
        tls,
        known_as: None,
    })
}

/// A direct connection to `localhost` shows only an address, so the two count as one.
pub(in crate::egress) fn agrees(named: &Host, target: &Host) -> bool {
    named == target || (named.is_loopback() && target.is_loopback())
}

/// Checks that `Host` and `:authority` name the target, and gives the one to send on.
pub(super) fn authority(
    gate: &Gate,
    attempt: Attempt,
    origin: &Origin,
    head: &Parts,
) -> Result<HeaderValue, Failure> {
    let mut hosts = head.headers.get_all(HOST).iter();
    let (header, None) = (hosts.next(), hosts.next()) else {
        return Err(Failure::malformed("a request may have only one Host header"));
    };
    let from_header = header.map(HeaderValue::to_str).transpose().map_err(Failure::malformed)?;
    let from_uri = authority_of(&head.uri);
    let canonical = origin.authority();
    let mut kept = None;
    for text in from_uri.into_iter().chain(from_header).filter(|text| *text != canonical) {
        let target = &origin.target;
        let named =
            Target::parse(text, Some(target.port)).ok().map(|named| gate.stand_ins.restore(named));
        let Some(named) = named.filter(|n| n.port == target.port && agrees(&n.host, &target.host))
        else {
            let shown = text.rsplit('@').next().unwrap_or_default();
            return Err(gate.refuse(
                attempt,
                format!("the request names another host, {shown:.255?}"),
                None,
            ));
        };
        // Signed requests cover the header as written, so a plain spelling is left alone.
        let whole = named.to_string();
        if text == whole || Some(text) == whole.rsplit_once(':').map(|(host, _)| host) {
            kept = Some(text);
        }
    }
    HeaderValue::try_from(kept.unwrap_or(&canonical)).map_err(Failure::malformed)
}

/// Holds the request to the target's rules under every method that a server might take it for.
/// `method` is the one that it counts as.
pub(super) fn check_rules<'a>(
    gate: &'a Gate,
    attempt: Attempt<'a>,
    method: &'a str,
    head: &Parts,
) -> Result<Verdict<'a>, Failure> {
    let decide = |method| gate.policy.decide_request(attempt.target, method, head.uri.path());
    let verdict = decide(method);
    if !verdict.is_allowed() {
        let reason = match method == head.method {
            true => verdict.reason(),
            false => format!("a WebSocket counts as a {method}, and {}", verdict.reason()),
        };
        return Err(gate.refuse(attempt, reason, verdict.fix()));
    }

    let mut rests_on_path = verdict.checked_path().is_some();
    let sent = verdict.checked_path().unwrap_or(head.uri.path());
    let mut permits = |other: &str| {
        let second = gate.policy.decide_request(attempt.target, other, head.uri.path());
        rests_on_path |= second.checked_path().is_some();
        second.is_allowed() && second.checked_path().is_none_or(|path| path == sent)
    };
    // A server that knows no WebSocket at this path answers the GET.
    if method != head.method && !permits(head.method.as_str()) {
        let reason = "a WebSocket opens with a GET, which the rules do not permit".into();
        return Err(gate.refuse(attempt, reason, None));
    }
    let query = head.uri.query().unwrap_or_default();
    let in_query =
        url::form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key == "_method");
    let in_headers = values_of(head, &METHOD_OVERRIDES).map(|value| String::from_utf8_lossy(value));
    for other in in_headers.chain(in_query.map(|(_, value)| value)) {
        if !permits(&other.trim().to_ascii_uppercase()) {
            // The method is not repeated, since it may be from the query.
            let reason = "it overrides its method with one that the rules do not permit".into();
            return Err(gate.refuse(attempt, reason, None));
        }
    }
    if rests_on_path && values_of(head, &PATH_OVERRIDES).next().is_some() {
        return Err(gate.refuse(attempt, "a header overrides its path".into(), None));
    }
    Ok(verdict)
}

/// CGI and its heirs read `_` in a header's name as `-`.
fn values_of<'a>(head: &'a Parts, names: &'a [&str]) -> impl Iterator<Item = &'a [u8]> {
    let is_named = |name: &str| name.starts_with('x') && names.contains(&&*name.replace('_', "-"));
    head.headers.iter().filter(move |(name, _)| is_named(name.as_str())).map(|(_, v)| v.as_bytes())
}
