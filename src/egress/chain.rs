//! The launcher's own proxy, which comes after the policy. Its credentials stay outside.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderValue, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dial::first_to_answer;
use super::http::MAX_HEAD;
use crate::policy::Launcher;
use crate::policy::network::{HostPattern, Target};

pub(super) struct Chain {
    http: Option<Result<Proxy, String>>,
    https: Option<Result<Proxy, String>>,
    bypass: Vec<HostPattern>,
}

pub(super) struct Proxy {
    address: Target,
    pub authorization: Option<HeaderValue>,
}

impl Chain {
    pub fn new(launcher: &Launcher) -> Self {
        let variable = |name: &str| {
            let value = |name: &str| launcher.variable(name)?.to_str().filter(|v| !v.is_empty());
            value(name).or_else(|| value(&name.to_uppercase()))
        };
        let proxy = |name| {
            let unusable = |cause| format!("the launcher's {name} {cause}");
            Some(Proxy::parse(variable(name)?.trim()).map_err(unusable))
        };
        let bypass = variable("no_proxy").unwrap_or_default().split([',', ' ']);
        let bypass = bypass.filter(|entry| !entry.is_empty());
        Self {
            http: proxy("http_proxy"),
            https: proxy("https_proxy"),
            bypass: bypass.filter_map(|entry| HostPattern::parse(entry).ok()).collect(),
        }
    }

    /// A proxy that cannot be used is an error, never a reason to go around it.
    pub fn proxy_for(&self, target: &Target, plain_http: bool) -> Option<io::Result<&Proxy>> {
        let proxy = if plain_http { self.http.as_ref() } else { self.https.as_ref() }?;
        let bypassed = target.host.is_loopback()
            || self.bypass.iter().any(|hosts| hosts.matches(&target.host, target.port));
        (!bypassed).then(|| proxy.as_ref().map_err(|cause| io::Error::other(cause.clone())))
    }
}

impl Proxy {
    /// Errors do not repeat the text, which may hold a password.
    fn parse(url: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        if !scheme.eq_ignore_ascii_case("http") {
            return Err("is not an http:// proxy, and no other kind can be chained to");
        }
        let (user, rest) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
        let address = Target::parse(rest.trim_end_matches('/'), Some(80));
        let authorization = user.and_then(|user| {
            let mut pair: Vec<u8> = percent_decode_str(user).collect();
            pair.extend((!user.contains(':')).then_some(b':'));
            HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(pair))).ok()
        });
        Ok(Self { address: address.or(Err("is not a valid URL"))?, authorization })
    }

    /// The user chose this address, so the jail's policy does not apply to it.
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let reach = async {
            let found = tokio::net::lookup_host((self.address.host.to_string(), 0)).await?;
            let addresses: Vec<_> = found.map(|address| address.ip()).collect();
            first_to_answer(&addresses, self.address.port).await
        };
        let named = |cause: io::Error| io::Error::other(format!("the launcher's proxy: {cause}"));
        reach.await.map_err(named)
    }

    pub async fn tunnel(&self, target: &Target) -> io::Result<TcpStream> {
        let mut stream = self.connect().await?;
        let mut head = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
        if let Some(value) = &self.authorization {
            head.extend([b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"].concat());
        }
        head.extend(b"\r\n");
        stream.write_all(&head).await?;
        match read_status(&mut stream).await? {
            200..=299 => Ok(stream),
            status => Err(refusal(status)),
        }
    }
}

/// Adds the proxy's credentials to a plain HTTP request, unless the answer would quote them.
pub(super) fn authorize<B>(
    request: &mut Request<B>,
    value: Option<&HeaderValue>,
) -> io::Result<()> {
    let Some(value) = value else { return Ok(()) };
    if request.method().as_str().eq_ignore_ascii_case("TRACE") {
        return Err(io::Error::other("TRACE is not sent to a proxy that needs a password"));
    }
    request.headers_mut().insert(PROXY_AUTHORIZATION, value.clone());
    Ok(())
}

/// Keeps the proxy's own error pages out of the jail. Squid's quote the request, and many of its
/// versions leave the credentials in.
pub(super) fn screen<B>(response: Response<B>) -> io::Result<Response<B>> {
    let status = response.status();
    let is_squids = status.as_u16() >= 400 && response.headers().contains_key("x-squid-error");
    if is_squids || status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        return Err(refusal(status.as_u16()));
    }
    Ok(response)
}

fn refusal(status: u16) -> io::Error {
    let hint = if status == 407 { ", so check its user name and password" } else { "" };
    io::Error::other(format!("the launcher's proxy answered {status}{hint}"))
}

/// Takes the response's head and not a byte more, since the server may speak first.
async fn read_status(stream: &mut TcpStream) -> io::Result<u16> {
    let mut head = Vec::new();
    while head.len() < MAX_HEAD {
        let taken = head.len();
        head.resize(taken + 4096, 0);
        let seen = stream.peek(&mut head[taken..]).await?;
        head.truncate(taken + seen);
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut response = httparse::Response::new(&mut headers);
        let parsed = response.parse(&head).map_err(io::Error::other)?;
        if let (httparse::Status::Complete(length), Some(status)) = (parsed, response.code) {
            stream.read_exact(&mut head[taken..length]).await?;
            return Ok(status);
        }
        if seen == 0 {
            break;
        }
        stream.read_exact(&mut head[taken..]).await?;
    }
    Err(io::Error::other("the launcher's proxy gave no answer"))
}
