//! A second layer behind the filter: Landlock lets commands bind and connect no TCP socket.
//!
//! They never need to, since the broker does both for them from outside their domain.

use std::io;

use landlock::{AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr};

use crate::Error;
use crate::error::Step;

/// The version of Landlock that brought TCP.
const TCP: i32 = 4;

/// Binds this thread, and everything that it starts. On an older kernel the filter stands alone.
pub(in super::super) fn enforce() -> Result<(), Error> {
    if !crate::sys::confine::landlock_version().is_ok_and(|it| it >= TCP) {
        return Ok(());
    }
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp);
    let enforced = ruleset.and_then(|it| it.create()?.restrict_self());
    enforced.map(drop).map_err(io::Error::other).step(|| "apply the Landlock ruleset for TCP")
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    #[test]
    fn tcp_is_closed_with_no_filter() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let attempts =
            move || [TcpStream::connect(address).is_ok(), TcpListener::bind("127.0.0.1:0").is_ok()];
        let confined = std::thread::spawn(move || super::enforce().map(|()| attempts()).unwrap());
        let is_too_old = crate::sys::confine::landlock_version().unwrap() < super::TCP;
        assert_eq!(confined.join().unwrap(), [is_too_old; 2]);
        assert_eq!(attempts(), [true; 2]);
    }
}
