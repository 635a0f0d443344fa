//! One connection to an origin.

use std::io;
use std::time::Instant;

use hyper::body::{Body, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{CONTENT_LENGTH, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::{Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::batched::Batched;
use super::payload::Payload;
use super::{CONNECTION_WINDOW, MAX_HEAD, MAX_HEADERS, STREAM_WINDOW, Stream, headers};
use crate::egress::abrupt::MayEndAbruptly;
use crate::egress::chain;
use crate::egress::dial::{Route, in_time};
use crate::egress::failure::Failure;
use crate::egress::gate::{Attempt, Gate};
use crate::egress::read_ahead::ReadAhead;
use crate::policy::network::{Host, Target};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Origin {
    pub target: Target,
    pub tls: bool,
    /// The name that the client's TLS hello gave a loopback address.
    pub known_as: Option<Host>,
}

impl Origin {
    pub fn default_port(tls: bool) -> u16 {
        if tls { 443 } else { 80 }
    }

    /// As a `Host` header has it.
    pub fn authority(&self) -> String {
        let mut text = self.target.to_string();
        if self.target.port == Self::default_port(self.tls) {
            text.truncate(text.rfind(':').unwrap_or(text.len()));
        }
        text
    }
}

pub(super) struct Link {
    pub origin: Origin,
    sender: Sender,
    /// Tells one connection's handles from another's.
    pub opened: Instant,
    /// When it was last in use, unless it is new.
    pub used: Option<Instant>,
}

enum Sender {
    Http1(http1::SendRequest<Payload>),
    Http2(http2::SendRequest<Payload>),
    /// Plain HTTP to the launcher's proxy, with its credentials.
    Chained(http1::SendRequest<Payload>, Option<HeaderValue>),
}

impl Link {
    pub fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub fn fits(&self, origin: &Origin, http2: bool) -> bool {
        self.origin == *origin && self.is_http2() == http2
    }

    pub fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) | Sender::Chained(sender, _) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    pub fn is_free(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) | Sender::Chained(sender, _) => {
                sender.is_ready() || self.used.is_none()
            }
            Sender::Http2(_) => true,
        }
    }

    /// Another handle to the same connection, if it carries many requests at once.
    pub fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        let (origin, sender) = (self.origin.clone(), Sender::Http2(sender.clone()));
        Some(Self { origin, sender, opened: self.opened, used: Some(self.opened) })
    }

    /// A proxy goes where the URL says, so it gets what was checked: `Host` may lack the port.
    fn whole_url(&self, request: &Request<Payload>) -> io::Result<Uri> {
        let scheme = if self.origin.tls { "https" } else { "http" };
        let url = hyper::http::uri::Builder::from(request.uri().clone()).scheme(scheme);
        let url = match request.headers().get(HOST).filter(|_| self.is_http2()) {
            Some(as_written) => url.authority(as_written.as_bytes()),
            None => url.authority(self.origin.authority()),
        };
        url.build().map_err(io::Error::other)
    }

    /// Sends a request that is in HTTP/1.1's form.
    pub async fn send(
        &mut self,
        mut request: Request<Payload>,
    ) -> Result<Response<Incoming>, Unsent> {
        self.used = Some(Instant::now());
        if request.version() == hyper::Version::HTTP_2 && !self.is_http2() {
            headers::join_cookies(request.headers_mut());
            // hyper takes a GET of unknown length to have no body.
            if !request.body().is_end_stream() && !request.headers().contains_key(CONTENT_LENGTH) {
                request
                    .headers_mut()
                    .insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        *request.version_mut() = hyper::Version::HTTP_11;
        if !matches!(self.sender, Sender::Http1(_)) {
            *request.uri_mut() = self.whole_url(&request).map_err(Unsent::Lost)?;
        }
        match &mut self.sender {
            Sender::Http1(sender) => {
                sender.try_send_request(request).await.map_err(|mut failed| {
                    let (request, cause) = (failed.take_message(), causes(failed.into_error()));
                    match request {
                        Some(request) => Unsent::Returned(Box::new(request), cause),
                        None => Unsent::Lost(cause),
                    }
                })
            }
            Sender::Http2(sender) => {
                request.headers_mut().remove(HOST);
                sender.try_send_request(request).await.map_err(|failed| {
                    match failed.message().is_some() || was_turned_away(failed.error()) {
                        true => Unsent::TurnedAway,
                        false => Unsent::Lost(causes(failed.into_error())),
                    }
                })
            }
            Sender::Chained(sender, authorization) => {
                chain::authorize(&mut request, authorization.as_ref()).map_err(Unsent::Lost)?;
                let response = sender.send_request(request).await.map_err(causes);
                response.and_then(chain::screen).map_err(Unsent::Lost)
            }
        }
    }
}

/// Why a request got no response.
pub(super) enum Unsent {
    /// None of it left.
    Returned(Box<Request<Payload>>, io::Error),
    /// An HTTP/2 server said that it did not act on it.
    TurnedAway,
    Lost(io::Error),
}

/// RFC 9113, section 8.7.
fn was_turned_away(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref());
    cause.is_some_and(|cause: &h2::Error| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_go_away() && cause.is_remote(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}

/// hyper's own message only names the step.
fn causes(error: hyper::Error) -> io::Error {
    let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
    io::Error::other(format!("{error}{}", cause.unwrap_or_default()))
}

impl Link {
    fn new(origin: Origin, sender: Sender) -> Self {
        Self { origin, sender, opened: Instant::now(), used: None }
    }

    /// Speaks plain HTTP/1.1 over a connection that is open already.
    pub async fn over(gate: &Gate, origin: Origin, stream: TcpStream) -> io::Result<Self> {
        Ok(Self::new(origin, Sender::start(ReadAhead::upstream(stream, &gate.relay), false).await?))
    }

    /// `http2` offers it, or with no TLS assumes it.
    pub async fn dial(
        gate: &Gate,
        origin: &Origin,
        attempt: Attempt<'_>,
        http2: bool,
    ) -> Result<Link, Failure> {
        let route = gate.route(attempt, !origin.tls).await?;
        let sender = in_time(Self::start(gate, &route, origin, http2)).await;
        let sender = sender.map_err(|cause| Failure::upstream(&origin.target, cause))?;
        Ok(Self::new(origin.clone(), sender))
    }

    async fn start(
        gate: &Gate,
        route: &Route<'_>,
        origin: &Origin,
        http2: bool,
    ) -> io::Result<Sender> {
        if let (Route::Proxy(proxy), false, false) = (route, origin.tls, http2) {
            let sender =
                start_http1(ReadAhead::upstream(proxy.connect().await?, &gate.relay)).await?;
            return Ok(Sender::Chained(sender, proxy.authorization.clone()));
        }
        let stream = ReadAhead::upstream(route.open(&origin.target).await?, &gate.relay);
        if !origin.tls {
            return Sender::start(stream, http2).await;
        }
        let name = origin.known_as.as_ref().unwrap_or(&origin.target.host);
        let name = ServerName::try_from(name.to_string()).map_err(io::Error::other)?;
        let connector = TlsConnector::from(gate.trust.client(http2));
        let stream = connector.connect(name, stream).await?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Sender::start(MayEndAbruptly(stream), http2).await
    }
}

impl Sender {
    async fn start(stream: impl Stream, http2: bool) -> io::Result<Self> {
        if !http2 {
            return start_http1(stream).await.map(Self::Http1);
        }
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(4 * MAX_HEAD as u32)
            .handshake(TokioIo::new(Batched::new(stream)))
            .await
            .map_err(causes)?;
        tokio::spawn(connection);
        Ok(Self::Http2(sender))
    }
}

async fn start_http1(stream: impl Stream) -> io::Result<http1::SendRequest<Payload>> {
    let (sender, connection) = http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_headers(MAX_HEADERS)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(causes)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}
