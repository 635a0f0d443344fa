//! The HTTP lane: requests to the proxy, and requests inside tunnels that can be read.

mod batched;
mod departure;
mod exchange;
mod headers;
mod payload;
mod pool;
mod screen;
mod upstream;

use std::io;
use std::sync::{Arc, Mutex};

use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub(super) use departure::Departure;
pub(super) use pool::Pool;
pub(super) use screen::agrees;

use super::dial::SETUP_TIMEOUT;
use super::failure::Failure;
use super::gate::{Gate, Lane};
use super::lock;
use super::read_ahead::ReadAhead;
use super::tunnel::Tunnel;
use crate::policy::network::Target;
use batched::Batched;
use payload::Payload;
use pool::Links;
use upstream::Origin;

/// The most bytes in a request's head.
pub(super) const MAX_HEAD: usize = 64 << 10;
const MAX_HEADERS: usize = 256;
/// HTTP/2 windows, which bound what is held for a slow reader.
const STREAM_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;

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
    /// What the connection turns into once its last response is sent.
    sequel: Mutex<Option<(OnUpgrade, Sequel)>>,
}

enum Sequel {
    Tunnel(Tunnel),
    /// The upstream switched protocols, as for a WebSocket.
    Upgrade(OnUpgrade),
}

impl Session {
    fn new(gate: Arc<Gate>, lane: Lane, origin: Option<Origin>) -> Arc<Self> {
        Arc::new(Self { gate, lane, origin, links: Links::default(), sequel: Mutex::default() })
    }

    pub fn tunnelled(gate: Arc<Gate>, lane: Lane, target: Target, tls: bool) -> Arc<Self> {
        Self::new(gate, lane, Some(Origin { target, tls }))
    }

    /// Serves a client of the proxy port. After a CONNECT it gives the tunnel, the socket and what
    /// has been read from it.
    pub async fn serve_proxy(
        gate: Arc<Gate>,
        client: TcpStream,
    ) -> Option<(Tunnel, TcpStream, Vec<u8>)> {
        let session = Self::new(gate, Lane::Http, None);
        let served = Departure::of(&client).ends(session.serve_http1(client));
        let (upgrade, tunnel) = served.await?.ok()??;
        let parts = upgrade.await.ok()?.downcast::<TokioIo<TcpStream>>().ok()?;
        Some((tunnel, parts.io.into_inner(), parts.read_buf.to_vec()))
    }

    /// Serves a tunnel whose upstream is connected already.
    pub async fn serve_over(
        self: Arc<Self>,
        client: ReadAhead,
        upstream: TcpStream,
    ) -> io::Result<()> {
        self.adopt(upstream).await?;
        self.serve(client, Version::One).await;
        Ok(())
    }

    /// Serves a tunnel to its end. False if its bytes were not HTTP.
    pub async fn serve(self: Arc<Self>, client: impl Stream, version: Version) -> bool {
        let ended = match version {
            Version::One => Box::pin(self.serve_http1(client)).await.map(drop),
            Version::Two => Box::pin(self.serve_http2(client)).await,
        };
        !ended.is_err_and(|cause| cause.is_parse() && !cause.is_parse_too_large())
    }

    async fn serve_http1(
        self: Arc<Self>,
        client: impl Stream,
    ) -> hyper::Result<Option<(OnUpgrade, Tunnel)>> {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(SETUP_TIMEOUT)
            .max_header_size(MAX_HEAD)
            .max_headers(MAX_HEADERS)
            // Under TLS, the end of input is a client giving up, which the upstream should learn.
            .half_close(!self.origin.as_ref().is_some_and(|origin| origin.tls))
            .preserve_header_case(true)
            .title_case_headers(true)
            .auto_date_header(false)
            .serve_connection(
                TokioIo::new(client),
                service_fn(|request| self.clone().answer(request)),
            );
        Box::pin(connection.with_upgrades()).await?;

        let sequel = lock(&self.sequel).take();
        match sequel {
            Some((client, Sequel::Tunnel(tunnel))) => return Ok(Some((client, tunnel))),
            Some((client, Sequel::Upgrade(upstream))) => {
                let (mut client, mut upstream) =
                    (TokioIo::new(client.await?), TokioIo::new(upstream.await?));
                let _ = tokio::io::copy_bidirectional(&mut client, &mut upstream).await;
            }
            None => {}
        }
        Ok(None)
    }

    async fn serve_http2(self: Arc<Self>, client: impl Stream) -> hyper::Result<()> {
        http2::Builder::new(TokioExecutor::new())
            .max_header_list_size(MAX_HEAD as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_concurrent_streams(1000)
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
        self.gate.pool.keep(&mut self.links);
    }
}

/// A connection, with or without TLS.
pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}
