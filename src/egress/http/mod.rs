//! The HTTP lane: requests to the proxy, and requests inside tunnels that can be read.

mod batched;
mod departure;
mod exchange;
mod headers;
mod payload;
mod pool;
mod rest;
mod screen;
mod upstream;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

pub(super) use departure::Departure;
pub(super) use pool::Pool;
pub(super) use screen::agrees;

use super::dial::SETUP_TIMEOUT;
use super::failure::Failure;
use super::gate::{Gate, Lane};
use super::lock;
use super::read_ahead::ReadAhead;
use super::relay;
use super::tunnel::Tunnel;
use crate::policy::network::{Host, Target};
use batched::Batched;
use payload::Payload;
use pool::Links;
use rest::{Activity, HeadTimer, Restful};
use upstream::Origin;

/// The most bytes in a request's head.
pub(super) const MAX_HEAD: usize = 64 << 10;
const MAX_HEADERS: usize = 256;
/// The most that is held for the slow reader of an HTTP/2 stream.
const STREAM_WINDOW: u32 = 2 << 20;
/// As much as all streams may hold, so that stalled ones never stop the others.
const CONNECTION_WINDOW: u32 = MAX_STREAMS * STREAM_WINDOW;
const MAX_STREAMS: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    One,
    Two,
}

/// One client connection.
pub(super) struct Session {
    gate: Arc<Gate>,
    lane: Lane,
    /// Where a tunnel leads. On the proxy port, each request names its own origin.
    origin: Option<Origin>,
    links: Links,
    activity: Arc<Activity>,
    /// What the connection turns into once its last response is sent.
    sequel: Mutex<Option<(OnUpgrade, Sequel)>>,
    is_upgraded: AtomicBool,
}

enum Sequel {
    Tunnel(Tunnel),
    /// The upstream switched protocols, as for a WebSocket.
    Upgrade(OnUpgrade),
}

impl Session {
    fn new(gate: Arc<Gate>, lane: Lane, origin: Option<Origin>) -> Arc<Self> {
        let (links, activity) = (Links::default(), Arc::new(Activity::new(gate.clone())));
        Arc::new(Self {
            gate,
            lane,
            origin,
            links,
            activity,
            sequel: Mutex::default(),
            is_upgraded: false.into(),
        })
    }

    pub fn tunnelled(
        gate: Arc<Gate>,
        lane: Lane,
        target: Target,
        tls: bool,
        known_as: Option<Host>,
    ) -> Arc<Self> {
        Self::new(gate, lane, Some(Origin { target, tls, known_as }))
    }

    /// Serves a client of the proxy port. After a CONNECT it gives the tunnel, the socket and what
    /// has been read from it.
    pub async fn serve_proxy(
        gate: Arc<Gate>,
        client: TcpStream,
    ) -> Option<(Tunnel, TcpStream, Vec<u8>)> {
        let session = Self::new(gate, Lane::Http, None);
        let served = Departure::of(&client).ends(&session, session.serve_http1(client));
        let (upgrade, tunnel) = served.await?.ok()??;
        drop(session);
        let parts = upgrade.await.ok()?.downcast::<TokioIo<Restful<TcpStream>>>().ok()?;
        let Restful { stream, unread, .. } = parts.io.into_inner();
        Some((tunnel, stream, [parts.read_buf, unread].concat()))
    }

    /// Serves a tunnel whose upstream is connected already.
    pub async fn serve_over(
        self: &Arc<Self>,
        client: ReadAhead,
        upstream: TcpStream,
    ) -> io::Result<()> {
        self.adopt(upstream).await?;
        self.serve(client, Version::One).await;
        Ok(())
    }

    /// Serves a tunnel to its end. False if its bytes were not HTTP.
    pub async fn serve(self: &Arc<Self>, client: impl Stream, version: Version) -> bool {
        let ended = match version {
            Version::One => Box::pin(self.serve_http1(client)).await.map(drop),
            Version::Two => Box::pin(self.serve_http2(client)).await,
        };
        !ended.is_err_and(|cause| cause.is_parse() && !cause.is_parse_too_large())
    }

    async fn serve_http1(
        self: &Arc<Self>,
        client: impl Stream,
    ) -> hyper::Result<Option<(OnUpgrade, Tunnel)>> {
        let activity = &self.activity;
        let mut client = Restful::new(client, activity.clone());
        // When the wait for a head began, and how many requests came before that head.
        let mut waiting = Some((Instant::now(), 0));
        while let Some((idle, begun)) = Box::pin(self.serve_until_lull(client)).await? {
            client = idle;
            waiting = waiting.filter(|(_, before)| *before == activity.requests());
            if !begun.is_empty() {
                waiting.get_or_insert((Instant::now(), activity.requests()));
            }
            let has_more = match waiting.map(|(since, _)| since + SETUP_TIMEOUT) {
                Some(deadline) if deadline <= Instant::now() => false,
                Some(deadline) => timeout_at(deadline, client.rest(begun)).await == Ok(true),
                None => client.rest(begun).await,
            };
            if !has_more {
                return Ok(None);
            }
        }

        let sending = self.gate.relay.sending();
        activity.stop_sending();
        let sequel = lock(&self.sequel).take();
        match sequel {
            Some((client, Sequel::Tunnel(tunnel))) => return Ok(Some((client, tunnel))),
            Some((client, Sequel::Upgrade(upstream))) => {
                let (client, upstream) = (client.await?, upstream.await?);
                self.is_upgraded.store(true, Ordering::Relaxed);
                Box::pin(relay::join(TokioIo::new(client), TokioIo::new(upstream), sending)).await;
            }
            None => {}
        }
        Ok(None)
    }

    /// Gives the client back, with what it has sent of its next head, unless the connection ends.
    async fn serve_until_lull<S: Stream>(
        self: &Arc<Self>,
        client: Restful<S>,
    ) -> hyper::Result<Option<(Restful<S>, Bytes)>> {
        let activity = &self.activity;
        let answer = |request| {
            activity.request_began();
            self.clone().answer(request)
        };
        let mut connection = http1::Builder::new()
            .timer(HeadTimer(activity.clone()))
            .header_read_timeout(SETUP_TIMEOUT)
            .max_header_size(MAX_HEAD)
            .max_headers(MAX_HEADERS)
            // Under TLS, the end of input is a client giving up, which the upstream should learn.
            .half_close(!self.origin.as_ref().is_some_and(|origin| origin.tls))
            .preserve_header_case(true)
            .title_case_headers(true)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(client), service_fn(answer))
            .with_upgrades();
        tokio::select! {
            biased;
            ended = &mut connection => return ended.map(|()| None),
            () = activity.lull() => {}
        }
        Ok(connection.into_parts().map(|parts| (parts.io.into_inner(), parts.read_buf)))
    }

    async fn serve_http2(self: &Arc<Self>, client: impl Stream) -> hyper::Result<()> {
        http2::Builder::new(TokioExecutor::new())
            .max_header_list_size(MAX_HEAD as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_concurrent_streams(MAX_STREAMS)
            .auto_date_header(false)
            .serve_connection(
                TokioIo::new(Batched::new(client)),
                service_fn(|request| self.clone().answer(request)),
            )
            .await
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Payload>, h2::Error> {
        let token = self.gate.token.get().filter(|_| self.origin.is_none());
        if token.is_some_and(|token| !token.is_in(request.headers())) {
            return payload::challenge();
        }
        let answered = if request.method() == Method::CONNECT {
            Box::pin(self.connect(request)).await
        } else {
            Box::pin(self.exchange(request)).await
        };
        answered.or_else(payload::explain)
    }

    async fn connect(&self, mut request: Request<Incoming>) -> Result<Response<Payload>, Failure> {
        if self.origin.is_some() {
            return Err(Failure::malformed("CONNECT cannot be used inside a tunnel"));
        }
        let target = screen::target_of(&self.gate, request.uri(), None)?;
        let tunnel = Tunnel::open(self.gate.clone(), Lane::Connect, target).await?;
        *lock(&self.sequel) = Some((hyper::upgrade::on(&mut request), Sequel::Tunnel(tunnel)));
        Ok(Response::new(Payload::Text(None)))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.leave_links();
    }
}

/// A connection, with or without TLS.
pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}
