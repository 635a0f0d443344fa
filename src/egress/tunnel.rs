//! A byte stream to one target. CONNECT, SOCKS5 and direct connections all become one.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::abrupt::MayEndAbruptly;
use super::dial::in_time;
use super::failure::Failure;
use super::gate::{Attempt, Gate, Lane};
use super::http::{Departure, Session, Version};
use super::read_ahead::ReadAhead;
use super::relay::{Sending, reset};
use super::sniff::{Opening, sniff};
use crate::policy::network::{Host, HostPattern, Target};

/// A fatal `access_denied` alert, so that a TLS client names the cause.
const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

pub(super) struct Tunnel {
    gate: Arc<Gate>,
    lane: Lane,
    target: Target,
    /// An inspected tunnel has none: each of its requests finds a connection.
    upstream: Option<TcpStream>,
    /// The client may write and exit as soon as it is told, so it counts as sending from before.
    sending: Option<Sending>,
}

impl Tunnel {
    /// Passes the gate and connects, so that the lane can tell its client how that went.
    pub async fn open(gate: Arc<Gate>, lane: Lane, target: Target) -> Result<Self, Failure> {
        let attempt = Attempt { lane, target: &target, request: None };
        let leave = gate.admit(attempt).await?;
        let route = gate.route(attempt, false).await;
        if !matches!(route, Err(Failure::Refused(_))) {
            gate.report_allowed(attempt, &leave);
        }
        let route = route?;
        let upstream = if gate.inspects(&target) {
            None
        } else {
            gate.pool.close(&target);
            Some(route.open(&target).await.map_err(|cause| Failure::upstream(&target, cause))?)
        };
        let sending = Some(gate.relay.sending());
        Ok(Self { gate, lane, target, upstream, sending })
    }

    /// `early` is what the client has sent already. Errors end the tunnel, which is all they need.
    pub async fn carry(mut self, client: TcpStream, early: Vec<u8>) {
        let Some(sending) = self.sending.take() else { return };
        let _ = match self.upstream.take() {
            Some(upstream) => self.pass(client, early, upstream, sending).await,
            None => Box::pin(self.inspect(client, early, sending)).await,
        };
    }

    async fn pass(
        self,
        mut client: TcpStream,
        mut early: Vec<u8>,
        mut upstream: TcpStream,
        sending: Sending,
    ) -> io::Result<()> {
        // A host port is granted whole, whichever names its server goes by.
        let mut opening = Opening::Other;
        if !self.target.host.is_loopback() {
            // A server that speaks first, as ssh's and MySQL's do, is not a TLS or HTTP server.
            // One that only hangs up is: it must not be sent an unchecked hello afterwards.
            let mut first = [0];
            tokio::select! {
                read = read_opening(&mut client, &mut early, false) => opening = read?,
                seen = upstream.peek(&mut first) => if seen.inspect_err(|_| reset(&client))? == 0 {
                    client.shutdown().await?;
                    opening = read_opening(&mut client, &mut early, false).await?;
                }
            }
        }
        self.check_server_name(&opening, &mut client).await?;
        if opening == Opening::Http1 {
            // Otherwise a `Host` header could reach a refused site that shares the server.
            let session = Session::tunnelled(self.gate, self.lane, self.target, false, None);
            drop(sending);
            let departure = Departure::of(&client);
            let served = session.serve_over(ReadAhead::new(client, early), upstream);
            return Box::pin(departure.ends(&session, served)).await.unwrap_or(Ok(()));
        }
        upstream.write_all(&early).await.inspect_err(|_| reset(&client))?;
        drop(early);
        self.gate.relay.carry(client, upstream, sending).await;
        Ok(())
    }

    async fn inspect(
        self,
        mut client: TcpStream,
        mut early: Vec<u8>,
        sending: Sending,
    ) -> io::Result<()> {
        let opening = in_time(read_opening(&mut client, &mut early, true)).await;
        // A port check, or a browser's spare connection, is not worth a report. A client that waits
        // for the server to speak first, as MySQL's does, is.
        let has_waited = opening.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::TimedOut);
        if early.is_empty() && (!has_waited || matches!(self.target.port, 80 | 443)) {
            return Ok(());
        }
        let opening = opening.unwrap_or(Opening::Other);
        self.check_server_name(&opening, &mut client).await?;
        // The session counts as sending too. It is kept until a refusal has been reported.
        let tls = matches!(opening, Opening::Tls(_));
        // A program looks `localhost` up by itself, so only its hello has the name.
        let known_as = match &opening {
            Opening::Tls(names) if self.target.host.is_loopback() => {
                names.first().and_then(|name| Host::parse(name).ok())
            }
            _ => None,
        };
        let name = known_as.clone().unwrap_or_else(|| self.target.host.clone());
        let session =
            Session::tunnelled(self.gate.clone(), self.lane, self.target.clone(), tls, known_as);
        drop(sending);
        let understood = match opening {
            Opening::Tls(_) => {
                let acceptor = TlsAcceptor::from(self.gate.trust.server(&name)?);
                let handshake = Box::pin(acceptor.accept(ReadAhead::new(client, early)));
                let mut client =
                    in_time(handshake).await.inspect_err(|cause| self.explain(cause))?;
                let connection = client.get_mut().1;
                connection.set_buffer_limit(Some(256 << 10));
                let http2 = connection.alpn_protocol() == Some(b"h2");
                session
                    .serve(MayEndAbruptly(client), if http2 { Version::Two } else { Version::One })
                    .await
            }
            Opening::Http1 => {
                let departure = Departure::of(&client);
                let served = session.serve(ReadAhead::new(client, early), Version::One);
                departure.ends(&session, served).await.unwrap_or(true)
            }
            Opening::Http2 => session.serve(ReadAhead::new(client, early), Version::Two).await,
            _ => false,
        };
        if !understood {
            let reason = "this host's requests are inspected, and these bytes are not HTTP".into();
            let only = HostPattern::only(&self.target.host, Some(self.target.port));
            let fix = match self.gate.policy.has_rule_on_loopback(&self.target) {
                // No loopback name may be excluded beside such a rule.
                true => {
                    "give the rule for this machine the port that serves HTTP, as in localhost:8080"
                        .into()
                }
                false => format!("jail.network.exclude_domains: [\"{only}\"]"),
            };
            self.gate.refuse(self.attempt(), reason, Some(fix));
        }
        Ok(())
    }

    async fn check_server_name(&self, opening: &Opening, client: &mut TcpStream) -> io::Result<()> {
        let is_target = |name: &&String| {
            Host::parse(name).is_ok_and(|host| super::http::agrees(&host, &self.target.host))
        };
        let reason = match opening {
            Opening::BrokenTls => "its TLS hello cannot be read".into(),
            Opening::Tls(names) => match names.iter().find(|name| !is_target(name)) {
                Some(name) => format!("its TLS hello names another host, {name:.255?}"),
                None => return Ok(()),
            },
            _ => return Ok(()),
        };
        self.gate.refuse(self.attempt(), reason, None);
        client.write_all(&ACCESS_DENIED).await?;
        Err(io::ErrorKind::PermissionDenied.into())
    }

    fn explain(&self, cause: &io::Error) {
        if let Some(rustls::Error::AlertReceived(alert)) =
            cause.get_ref().and_then(|e| e.downcast_ref())
        {
            self.gate.observer.warn(format!(
                "a client rejected the jail's certificate for {} ({alert:?}); if it pins its own, \
                 add the host to exclude_domains",
                self.target.host
            ));
        }
    }

    fn attempt(&self) -> Attempt<'_> {
        Attempt { lane: self.lane, target: &self.target, request: None }
    }
}

/// Reads into `early` until the protocol is clear. Cancelling it loses nothing.
async fn read_opening(
    client: &mut TcpStream,
    early: &mut Vec<u8>,
    patient: bool,
) -> io::Result<Opening> {
    loop {
        match sniff(early, patient) {
            Opening::Unfinished => client.readable().await?,
            opening => return Ok(opening),
        }
        early.reserve(2048);
        if client.read_buf(early).await? == 0 {
            return Ok(Opening::Other);
        }
    }
}
