//! Notices a client that has left while it waits for a response.
//!
//! Without TLS, the end of its input may be a half-close, so nothing reads from it meanwhile. A
//! server that stays silent would then hold the connection, and its place among the jail's, for good.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::socket::{SockaddrStorage, getpeername};
use rustix::net::sockopt;
use tokio::net::TcpStream;

use super::Session;

const PROBE_EVERY: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_secs(2);

pub(in crate::egress) struct Departure(RawFd);

impl Departure {
    /// A socket that was closed, and not only half, resets a probe once its kernel has forgotten it.
    pub fn of(client: &TcpStream) -> Self {
        let _ = sockopt::set_tcp_keepidle(client, PROBE_EVERY);
        let _ = sockopt::set_socket_keepalive(client, true);
        Self(client.as_raw_fd())
    }

    /// Drops the work, which owns the client's socket, if that is reset.
    pub async fn ends<T>(self, session: &Session, work: impl Future<Output = T>) -> Option<T> {
        let reset = async {
            tokio::time::sleep(LOOK_EVERY).await;
            // An upgraded connection is read again, and may have bytes left once both ends have closed.
            while session.is_upgraded.load(Relaxed)
                || getpeername::<SockaddrStorage>(self.0).is_ok()
            {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            result = work => Some(result),
            () = reset => None,
        }
    }
}
