//! Serves a jail that shares the host's network, through a proxy port on the host's loopback.

use std::io::{self, PipeReader, PipeWriter};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};

use super::gate::{Gate, MAX_CONNECTIONS};
use super::token::Token;
use super::{Egress, runtime};
use crate::policy::environment::proxy_variables;

/// A proxy that answers only to its jail's token. It serves until it is dropped.
pub(crate) struct HostProxy {
    gate: Arc<Gate>,
    port: u16,
    /// Closing it stops the thread.
    _stop: PipeWriter,
}

impl Egress {
    /// Listens on a free port, and points [`Egress::variables`] at it.
    pub(crate) fn serve_on_host(&mut self) -> io::Result<HostProxy> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        rustix::net::listen(&listener, MAX_CONNECTIONS as i32)?;
        let (address, token) = (listener.local_addr()?, Token::new()?);
        let user_info = self.gate.token.get_or_init(|| token).user_info();
        for (name, value) in proxy_variables(format!("http://{user_info}@{address}")) {
            self.variables.retain(|(earlier, _)| *earlier != name);
            self.variables.push((name, value));
        }

        let ((stopped, stop), gate) = (io::pipe()?, self.gate.clone());
        let wait = move || serve_from_first_client(&gate, &listener, &stopped);
        std::thread::Builder::new().name("vis-jail-door".into()).spawn(wait)?;
        Ok(HostProxy { gate: self.gate.clone(), port: address.port(), _stop: stop })
    }
}

impl HostProxy {
    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    /// Call it after the jail's last process has ended, so that what it wrote is passed on.
    pub(crate) fn finish(&self) {
        self.gate.relay.wait_until_sent(runtime::LINGER);
    }
}

fn serve_from_first_client(gate: &Arc<Gate>, listener: &TcpListener, stopped: &PipeReader) {
    // Signals are the host program's to take. The runtime's threads inherit this.
    let _ = nix::sys::signal::SigSet::all().thread_block();
    let mut watched =
        [stopped.as_fd(), listener.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    while poll(&mut watched, None).is_err() {}
    if !watched[0].revents().is_empty() {
        return;
    }
    match runtime::start(gate, listener) {
        Ok(_running) => while poll(&mut watched[..1], None).is_err() {},
        Err(cause) => gate.observer.warn(format!("cannot start the egress proxy: {cause}")),
    }
}
