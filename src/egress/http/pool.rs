//! Connections that are kept. One client uses each at a time, and the next client inherits it.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

use super::Session;
use super::payload::Payload;
use super::upstream::{Link, Origin, Unsent};
use crate::egress::failure::Failure;
use crate::egress::gate::Attempt;
use crate::egress::lock;
use crate::policy::network::Target;

/// By one client, and by the whole jail for its next clients.
const MAX_KEPT: usize = 64;
/// How long one outlives its client. A server with one thread serves nobody else meanwhile.
const MAX_REST: Duration = Duration::from_secs(4);
/// How often a request that is safe to repeat is sent, while connections close under it.
const MAX_TRIES: usize = 4;

#[derive(Default)]
pub(in crate::egress) struct Pool {
    links: Mutex<Vec<Link>>,
    is_swept: AtomicBool,
}

impl Pool {
    /// A client that speaks HTTP/1.1 may need an upgrade, so it never gets an HTTP/2 connection.
    fn take(&self, origin: &Origin, http2: bool) -> Option<Link> {
        let mut links = lock(&self.links);
        links.retain(|link| !link.is_closed());
        let at = links.iter().rposition(|link| link.fits(origin, http2) && link.is_free())?;
        links[at].share().or_else(|| Some(links.remove(at)))
    }

    fn put(&self, link: Link) {
        let mut links = lock(&self.links);
        if links.len() >= MAX_KEPT {
            links.remove(0);
        }
        links.push(link);
    }

    /// Frees a server with one thread for a tunnel, which cannot use a kept connection.
    pub fn close(&self, target: &Target) {
        lock(&self.links).retain(|link| link.origin.target != *target);
    }

    /// Closes those that have rested too long, until there are none.
    async fn sweep(&self) {
        loop {
            tokio::time::sleep(MAX_REST / 4).await;
            let mut links = lock(&self.links);
            links.retain(|link| link.used.is_some_and(|at| at.elapsed() < MAX_REST));
            if links.is_empty() {
                return self.is_swept.store(false, Relaxed);
            }
        }
    }

    /// Gives a connection away whole, so that one client's streams cannot stall another's.
    fn hand_over(&self, origin: &Origin, http2: bool) -> Option<Link> {
        let mut links = lock(&self.links);
        links.retain(|link| !link.is_closed());
        let at = links.iter().rposition(|link| link.fits(origin, http2) && link.is_free())?;
        Some(links.remove(at))
    }
}

/// The connections of one client.
#[derive(Default)]
pub(super) struct Links {
    own: Pool,
    /// Held while dialling, so that a burst of streams shares one new connection, or its failure.
    dialled: tokio::sync::Mutex<Dialled>,
}

#[derive(Default)]
struct Dialled {
    speaks_only_http1: bool,
    failure: Option<(Instant, io::ErrorKind, String)>,
}

impl Session {
    /// Keeps a connection for the jail's next client.
    fn pass_on(&self, mut link: Link) {
        let Ok(runtime) = Handle::try_current() else { return };
        link.used = Some(Instant::now());
        self.gate.pool.put(link);
        if !self.gate.pool.is_swept.swap(true, Relaxed) {
            let gate = self.gate.clone();
            runtime.spawn(async move { gate.pool.sweep().await });
        }
    }

    pub(super) fn leave_links(&self) {
        let links = std::mem::take(&mut *lock(&self.links.own.links));
        links.into_iter().filter(Link::is_free).for_each(|link| self.pass_on(link));
    }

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
            let asked = Instant::now();
            let dialled = self.links.dialled.lock().await;
            if let Some((_, kind, text)) = dialled.failure.as_ref().filter(|it| it.0 > asked) {
                return Err(Failure::Upstream(io::Error::new(*kind, text.clone())));
            }
            turn = Some(dialled).filter(|dialled| !dialled.speaks_only_http1);
        }
        if let Some(link) = self.links.own.take(origin, turn.is_some()) {
            return Ok(link);
        }
        let link = match self.gate.pool.hand_over(origin, turn.is_some()) {
            Some(link) => link,
            None => {
                let link = Box::pin(Link::dial(&self.gate, origin, attempt, turn.is_some())).await;
                if let (Err(Failure::Upstream(cause)), Some(dialled)) = (&link, &mut turn) {
                    dialled.failure = Some((Instant::now(), cause.kind(), cause.to_string()));
                }
                link?
            }
        };
        if let Some(shared) = link.share() {
            self.links.own.put(shared);
        } else if let Some(dialled) = &mut turn {
            dialled.speaks_only_http1 = true;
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
                    match link.is_http2() {
                        true => {}
                        // Thousands of idle clients would each keep a connection's buffers alive.
                        false if self.gate.is_crowded() => self.pass_on(link),
                        false => self.links.own.put(link),
                    }
                    return Ok(response);
                }
                Err(unsent) => unsent,
            };
            if matches!(unsent, Unsent::TurnedAway) {
                lock(&self.links.own.links).retain(|kept| kept.opened != link.opened);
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
