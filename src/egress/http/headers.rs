//! Headers that belong to one hop, and are not passed on.

use hyper::HeaderMap;
use hyper::header::{self, HeaderName, HeaderValue};

pub(super) const PROXY_ERROR: HeaderName = HeaderName::from_static("x-proxy-error");

/// The comma-separated words of every header with this name.
pub(super) fn words(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

/// Removes what is meant for this hop, and gives the `Upgrade` header that was among it.
/// Framing headers stay, since hyper checks them and frames each message again to match.
pub(super) fn strip_hop(headers: &mut HeaderMap) -> Option<HeaderValue> {
    let upgrade = headers.get(header::UPGRADE).cloned();
    let is_listed = |name: &HeaderName| {
        words(headers, header::CONNECTION).any(|word| name.as_str().eq_ignore_ascii_case(word))
    };
    let is_hop = |name: &&HeaderName| match name.as_str() {
        "connection" | "keep-alive" | "upgrade" | "x-proxy-error" => true,
        "proxy-connection" | "proxy-authorization" | "proxy-authenticate" => true,
        "host" | "content-length" | "transfer-encoding" | "te" => false,
        _ => is_listed(name),
    };
    let hop: Vec<HeaderName> = headers.keys().filter(is_hop).cloned().collect();
    for name in hop {
        headers.remove(name);
    }
    upgrade
}

/// Whether the server closes its connection after this response (RFC 9112, 9.3).
pub(super) fn is_the_last<B>(response: &hyper::Response<B>) -> bool {
    let says = |wanted| {
        words(response.headers(), header::CONNECTION).any(|it| it.eq_ignore_ascii_case(wanted))
    };
    says("close") || response.version() == hyper::Version::HTTP_10 && !says("keep-alive")
}

pub(super) fn set_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, protocol);
}

/// HTTP/2 may split cookies over several headers, and HTTP/1.1 may not (RFC 9113, 8.2.3).
pub(super) fn join_cookies(headers: &mut HeaderMap) {
    let parts: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if let (2.., Ok(joined)) = (parts.len(), HeaderValue::from_bytes(&parts.join(&b"; "[..]))) {
        headers.insert(header::COOKIE, joined);
    }
}
