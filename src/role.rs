//! What a program that links this library can be started again as, in place of its own `main`.

use std::os::fd::OwnedFd;

use crate::backend;
use crate::egress::connector;
use crate::sys::entry::ROLE_VARIABLE;
use crate::sys::process::exit_now;
use crate::verify::prober;

/// Returns if no variable asks for a role. Only an init claims the channel.
pub(crate) fn take_if_asked(channel: impl FnOnce() -> Option<OwnedFd>) {
    if let Ok(destination) = std::env::var(connector::VARIABLE) {
        exit_now(connector::run(&destination));
    }
    if let Some(status) = std::env::var_os(prober::VARIABLE).and_then(|role| prober::run(&role)) {
        exit_now(status);
    }
    let Some(role) = std::env::var_os(ROLE_VARIABLE) else { return };
    if let Some(channel) = channel() {
        backend::become_init(&role, channel);
    }
}
