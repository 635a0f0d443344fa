//! Connections that are kept. One client uses each at a time, and the next client inherits it.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use tokio::net::TcpStream;

use super::Session;
use super::payload::Payload;
use super::upstream::{Link, Origin, Unsent};
use crate::egress::failure::Failure;
use crate::egress::gate::Attempt;
use crate::egress::lock;

/// By one client, and by the whole jail for its next clients.
const MAX_KEPT: usize = 64;
/// An older one may have been forgotten by a NAT or be about to be closed by its server.
const MAX_REST: Duration = Duration::from_secs(30);
/// How often a request that is safe to repeat is sent, while connections close under it.
const MAX_TRIES: usize = 4;

#[derive(Default)]
pub(in crate::egress) struct Pool(Mutex<Vec<Link>>);

impl Pool {
    /// A client that speaks HTTP/1.1 may need an upgrade, so it never gets an HTTP/2 connection.
    fn take(&self, origin: &Origin, http2: bool) -> Option<Link> {
        let mut links = lock(&self.0);
        links.retain(|link| !link.is_closed());
        let at = links.iter().rposition(|link| link.fits(origin, http2) && link.is_free())?;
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
        for mut link in lock(&links.own.0).drain(..).filter(Link::is_free) {
            link.used = Some(Instant::now());
            self.put(link);
        }
    }

    /// Gives a connection away whole, so that one client's streams cannot stall another's.
    fn hand_over(&self, origin: &Origin, http2: bool) -> Option<Link> {
        let mut links = lock(&self.0);
        let is_recent = |link: &Link| link.used.is_some_and(|at| at.elapsed() < MAX_REST);
        links.retain(|link| !link.is_closed() && is_recent(link));
        let at = links.iter().rposition(|link| link.fits(origin, http2) && link.is_free())?;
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
        self.links.own.put(Link::over(&self.gate, origin, upstream).await?);
        Ok(())
    }

    pub(super) async fn link_to(
        &self,
        origin: &Origin,
        attempt: Attempt<'_>,
        http2: bool,
    ) -> Result<Link, Failure> {
        let mut turn = None;
        if http2 {
            turn = Some(self.links.only_http1.lock().await).filter(|only_http1| !**only_http1);
        }
        if let Some(link) = self.links.own.take(origin, turn.is_some()) {
            return Ok(link);
        }
        let link = match self.gate.pool.hand_over(origin, turn.is_some()) {
            Some(link) => link,
            None => Box::pin(Link::dial(&self.gate, origin, attempt, turn.is_some())).await?,
        };
        if let Some(shared) = link.share() {
            self.links.own.put(shared);
        } else if let Some(only_http1) = &mut turn {
            **only_http1 = true;
        }
        Ok(link)
    }

    /// Sends the request. If a kept connection proves dead, another is tried where that is safe.
    pub(super) async fn send(
        &self,
        mut link: Link,
        attempt: Attempt<'_>,
        mut request: Request<Payload>,
    ) -> Result<Response<Incoming>, Failure> {
        let repeatable = request.method().is_safe() && request.body().is_end_stream();
        let mut tries = 0;
        loop {
            tries += 1;
            let (head, body) = request.into_parts();
            let may_retry = tries < MAX_TRIES;
            let copy = (repeatable && may_retry && link.used.is_some()).then(|| head.clone());
            let unsent = match link.send(Request::from_parts(head, body)).await {
                Ok(response) => {
                    if !link.is_http2() {
                        // Thousands of idle clients would each keep a connection's buffers alive.
                        let keeper =
                            if self.gate.is_crowded() { &self.gate.pool } else { &self.links.own };
                        keeper.put(link);
                    }
                    return Ok(response);
                }
                Err(unsent) => unsent,
            };
            if matches!(unsent, Unsent::TurnedAway) {
                lock(&self.links.own.0).retain(|kept| kept.opened != link.opened);
            }
            request = match (unsent, copy) {
                (Unsent::Returned(request, _), _) if may_retry => *request,
                (_, Some(head)) => Request::from_parts(head, Payload::Text(None)),
                (Unsent::TurnedAway, None) => return Err(Failure::TryAgain),
                (Unsent::Returned(_, cause) | Unsent::Lost(cause), None) => {
                    return Err(Failure::upstream(attempt.target, cause));
                }
            };
            link = Box::pin(self.link_to(&link.origin, attempt, link.is_http2())).await?;
        }
    }
}
