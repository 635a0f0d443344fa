//! Connections to origins. One client uses each at a time, and the next client inherits it.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hyper::body::{Body, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Response, StatusCode, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::payload::Payload;
use super::{CONNECTION_WINDOW, MAX_HEAD, MAX_HEADERS, STREAM_WINDOW, Session, Stream, headers};
use crate::egress::dial::{Route, in_time};
use crate::egress::failure::Failure;
use crate::egress::gate::Attempt;
use crate::egress::read_ahead::ReadAhead;
use crate::egress::{chain, lock};
use crate::policy::network::Target;

/// Connections that are kept for later, by one client and by the whole jail.
const MAX_KEPT: usize = 64;
/// An older one may have been forgotten by a NAT or be about to be closed by its server.
const MAX_REST: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Origin {
    pub target: Target,
    pub tls: bool,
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
    origin: Origin,
    sender: Sender,
    /// When it last carried a request.
    used: Option<Instant>,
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

    fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) | Sender::Chained(sender, _) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    fn is_free(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) | Sender::Chained(sender, _) => {
                sender.is_ready() || self.used.is_none()
            }
            Sender::Http2(_) => true,
        }
    }

    /// Another handle to the same connection, if it carries many requests at once.
    fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        let (origin, sender) = (self.origin.clone(), Sender::Http2(sender.clone()));
        Some(Self { origin, sender, used: self.used })
    }

    /// Sends a request that is in HTTP/1.1's form. On failure, gives it back if none of it left.
    async fn send(&mut self, mut request: Request<Payload>) -> Result<Response<Incoming>, Unsent> {
        self.used = Some(Instant::now());
        if request.version() == hyper::Version::HTTP_2 && !self.is_http2() {
            headers::join_cookies(request.headers_mut());
        }
        *request.version_mut() = hyper::Version::HTTP_11;
        if !matches!(self.sender, Sender::Http1(_)) {
            *request.uri_mut() = whole_url(&request, self.origin.tls).map_err(Unsent::lost)?;
        }
        match &mut self.sender {
            Sender::Http1(sender) => {
                let sent = sender.try_send_request(request).await;
                sent.map_err(|mut failed| {
                    Unsent(failed.take_message().map(Box::new), causes(failed.into_error()))
                })
            }
            Sender::Http2(sender) => {
                request.headers_mut().remove(HOST);
                sender.send_request(request).await.map_err(|cause| Unsent::lost(causes(cause)))
            }
            Sender::Chained(sender, authorization) => {
                let authorization = authorization.clone().map(|value| (PROXY_AUTHORIZATION, value));
                request.headers_mut().extend(authorization);
                match sender
                    .send_request(request)
                    .await
                    .map_err(|cause| Unsent::lost(causes(cause)))?
                {
                    response if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                        Err(Unsent::lost(chain::refusal(407)))
                    }
                    response => Ok(response),
                }
            }
        }
    }
}

struct Unsent(Option<Box<Request<Payload>>>, io::Error);

impl Unsent {
    fn lost(cause: io::Error) -> Self {
        Self(None, cause)
    }
}

/// hyper's own message only names the step.
fn causes(error: hyper::Error) -> io::Error {
    let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
    io::Error::other(format!("{error}{}", cause.unwrap_or_default()))
}

fn whole_url(request: &Request<Payload>, tls: bool) -> io::Result<Uri> {
    let host = request.headers().get(HOST).map_or(&[][..], HeaderValue::as_bytes);
    let url = hyper::http::uri::Builder::from(request.uri().clone());
    url.scheme(if tls { "https" } else { "http" }).authority(host).build().map_err(io::Error::other)
}

/// Connections that no client is using.
#[derive(Default)]
pub(in crate::egress) struct Pool(Mutex<Vec<Link>>);

impl Pool {
    fn take(&self, origin: &Origin, http2: bool) -> Option<Link> {
        let mut links = lock(&self.0);
        // A client that speaks HTTP/1.1 may need an upgrade, which HTTP/2 cannot carry.
        let fits = |link: &Link| link.origin == *origin && (http2 || !link.is_http2());
        links.retain(|link| !link.is_closed());
        let at = links.iter().rposition(|link| fits(link) && link.is_free())?;
        links[at].share().or_else(|| Some(links.remove(at)))
    }

    fn put(&self, link: Link) {
        let mut links = lock(&self.0);
        if links.len() >= MAX_KEPT {
            links.remove(0);
        }
        links.push(link);
    }

    /// Takes over the connections of a client that has left.
    pub(super) fn keep(&self, links: &mut Links) {
        lock(&links.own.0).drain(..).filter(Link::is_free).for_each(|link| self.put(link));
    }

    /// Gives a connection away whole, so that one client's streams cannot stall another's.
    fn hand_over(&self, origin: &Origin, http2: bool) -> Option<Link> {
        let mut links = lock(&self.0);
        links.retain(|link| {
            !link.is_closed() && link.used.is_some_and(|at| at.elapsed() < MAX_REST)
        });
        let at =
            links.iter().rposition(|link| link.origin == *origin && link.is_http2() == http2)?;
        Some(links.remove(at))
    }
}

/// The connections of one client.
#[derive(Default)]
pub(super) struct Links {
    own: Pool,
    /// Held while dialling, so that a burst of streams shares one new connection. It tells whether
    /// the origin turned out to speak only HTTP/1.1.
    only_http1: tokio::sync::Mutex<bool>,
}

impl Session {
    /// Makes a tunnel's own connection the first that its requests use.
    pub(super) async fn adopt(&self, upstream: TcpStream) -> io::Result<()> {
        let origin = self.origin.clone().ok_or(io::ErrorKind::InvalidInput)?;
        let sender = Sender::Http1(start_http1(upstream).await?);
        self.links.own.put(Link { origin, sender, used: None });
        Ok(())
    }

    pub(super) async fn link_to(
        &self,
        origin: &Origin,
        attempt: Attempt<'_>,
        client: hyper::Version,
    ) -> Result<Link, Failure> {
        let mut turn = None;
        if client == hyper::Version::HTTP_2 {
            turn = Some(self.links.only_http1.lock().await).filter(|only_http1| !**only_http1);
        }
        if let Some(link) = self.links.own.take(origin, turn.is_some()) {
            return Ok(link);
        }
        let link = match self.gate.pool.hand_over(origin, turn.is_some()) {
            Some(link) => link,
            None => Box::pin(self.dial(origin, attempt, turn.is_some())).await?,
        };
        link.share().into_iter().for_each(|shared| self.links.own.put(shared));
        turn.into_iter().for_each(|mut only_http1| *only_http1 = !link.is_http2());
        Ok(link)
    }

    /// Sends the request. If a kept connection proves dead, a new one is tried where that is safe.
    pub(super) async fn send(
        &self,
        mut link: Link,
        attempt: Attempt<'_>,
        request: Request<Payload>,
    ) -> Result<Response<Incoming>, Failure> {
        let was_kept = link.used.is_some();
        let repeatable = was_kept && request.method().is_safe() && request.body().is_end_stream();
        let (head, body) = request.into_parts();
        let copy = repeatable.then(|| Request::from_parts(head.clone(), Payload::Text(None)));
        let mut sent = link.send(Request::from_parts(head, body)).await;
        if let Err(Unsent(returned, _)) = &mut sent
            && let Some(request) = returned.take().map(|request| *request).or(copy)
        {
            link = Box::pin(self.dial(&link.origin, attempt, link.is_http2())).await?;
            sent = Box::pin(link.send(request)).await;
        }
        let response = sent.map_err(|Unsent(_, cause)| Failure::upstream(attempt.target, cause))?;
        if !link.is_http2() {
            self.links.own.put(link);
        }
        Ok(response)
    }

    async fn dial(
        &self,
        origin: &Origin,
        attempt: Attempt<'_>,
        http2: bool,
    ) -> Result<Link, Failure> {
        let route = self.gate.route(attempt, !origin.tls).await?;
        let sender = in_time(self.start(&route, origin, http2)).await;
        let sender = sender.map_err(|cause| Failure::upstream(&origin.target, cause))?;
        Ok(Link { origin: origin.clone(), sender, used: None })
    }

    async fn start(&self, route: &Route<'_>, origin: &Origin, http2: bool) -> io::Result<Sender> {
        if let (Route::Proxy(proxy), false, false) = (route, origin.tls, http2) {
            let sender = start_http1(proxy.connect().await?).await?;
            return Ok(Sender::Chained(sender, proxy.authorization.clone()));
        }
        let stream = route.open(&origin.target).await?;
        if !origin.tls {
            return Sender::start(stream, http2).await;
        }
        let name =
            ServerName::try_from(origin.target.host.to_string()).map_err(io::Error::other)?;
        let connector = TlsConnector::from(self.gate.trust.client(http2));
        let stream = connector.connect(name, ReadAhead::new(stream, Vec::new())).await?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Sender::start(stream, http2).await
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
            .handshake(TokioIo::new(stream))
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
