//! The handshake yields the target that was asked for, only with the token, and reads no further.
#![no_main]

use std::net::IpAddr;
use std::sync::LazyLock;

use vis_jail::fuzzing::Socks;
use vis_jail::policy::network::{Host, Target};
use vis_jail_fuzz::spelt;

static GUARDED: LazyLock<(Socks, String)> = LazyLock::new(Socks::with_token);

/// RFC 1928, section 4, read from the whole message at once.
fn request(bytes: &[u8]) -> Option<(Target, &[u8])> {
    let [_, 1, _, kind, rest @ ..] = bytes else { return None };
    let (host, rest) = match kind {
        1 => rest.split_first_chunk::<4>().map(|(it, rest)| (IpAddr::from(*it).into(), rest))?,
        4 => rest.split_first_chunk::<16>().map(|(it, rest)| (IpAddr::from(*it).into(), rest))?,
        3 => {
            let (name, rest) = rest.get(1..)?.split_at_checked(rest[0].into())?;
            (Host::parse(str::from_utf8(name).ok()?).ok()?, rest)
        }
        _ => return None,
    };
    let (port, rest) = rest.split_first_chunk()?;
    (*port != [0, 0]).then(|| (Target::new(host, u16::from_be_bytes(*port)), rest))
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let data = spelt(data, &["\x05\x01\x00", "\x05\x01\x02\x01", "\x03\x0cexample.test"]);
    let (guarded, password) = &*GUARDED;
    assert_eq!(guarded.greet(&data).0, None, "let in without the token");

    if let (Some(target), _, unread) = Socks::open().greet(&data) {
        let message = &data[..data.len() - unread.len()];
        assert_eq!(Socks::open().greet(message).0, Some(target));
        assert_eq!(Socks::open().greet(&message[..message.len() - 1]).0, None);
    }

    let login = [b"\x05\x02\x00\x02\x01\x01u", &[password.len() as u8][..], password.as_bytes()];
    for (socks, greeting, answer) in [
        (&Socks::open(), b"\x05\x01\x00".into(), &b"\x05\x00"[..]),
        (guarded, login.concat(), b"\x05\x02\x01\x00"),
    ] {
        let sent = [&greeting[..], &data].concat();
        let (target, said, unread) = socks.greet(&sent);
        assert_eq!((target.map(|it| (it, unread)), &said[..]), (request(&data), answer));
    }
});
