//! A socket address, copied out of the caller's memory.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStringExt;

use rustix::io::{Errno, Result};

use super::super::caller::Caller;

pub(super) enum Address {
    Internet(SocketAddr),
    Unix(Name),
    Netlink(u32),
    /// `AF_UNSPEC`, which undoes a connection.
    None,
}

pub(super) enum Name {
    Path(OsString),
    Abstract(Vec<u8>),
    /// Any free abstract name.
    Any,
}

impl Address {
    pub(super) fn read(caller: &Caller, address: u64, length: i32) -> Result<Self> {
        if !(0..=size_of::<libc::sockaddr_storage>() as i32).contains(&length) {
            return Err(Errno::INVAL);
        }
        let raw = caller.bytes(address, length as usize)?;
        let (family, rest) = raw.split_first_chunk().ok_or(Errno::INVAL)?;
        Ok(match (u16::from_ne_bytes(*family).into(), rest) {
            (libc::AF_UNSPEC, _) => Self::None,
            // This drops an IPv6 scope, which in `bind` would untie the socket from loopback.
            (libc::AF_INET | libc::AF_INET6, _) => {
                Self::Internet(crate::egress::internet_address(&raw).ok_or(Errno::INVAL)?)
            }
            (libc::AF_UNIX, []) => Self::Unix(Name::Any),
            (libc::AF_UNIX, [0, name @ ..]) => Self::Unix(Name::Abstract(name.into())),
            (libc::AF_UNIX, path) => {
                let path = path.iter().copied().take_while(|&byte| byte != 0).collect();
                Self::Unix(Name::Path(OsString::from_vec(path)))
            }
            (libc::AF_NETLINK, &[_, _, a, b, c, d, ..]) => {
                Self::Netlink(u32::from_ne_bytes([a, b, c, d]))
            }
            _ => return Err(Errno::AFNOSUPPORT),
        })
    }
}

/// Answers `getsockname` or `getpeername`, whose arguments are a buffer and its length.
pub(super) fn store(caller: &Caller, address: SocketAddr) -> Result<()> {
    let (family, rest) = match address.ip() {
        IpAddr::V4(host) => (libc::AF_INET, [&host.octets()[..], &[0; 8]].concat()),
        IpAddr::V6(host) => (libc::AF_INET6, [&[0; 4], &host.octets()[..], &[0; 4]].concat()),
    };
    let raw = [&(family as u16).to_ne_bytes()[..], &address.port().to_be_bytes(), &rest].concat();
    let room = caller.bytes(caller.word(2), size_of::<u32>())?;
    let room = u32::from_ne_bytes(*room.first_chunk().ok_or(Errno::FAULT)?);
    caller.store(caller.word(1), &raw[..raw.len().min(room as usize)])?;
    caller.store(caller.word(2), &(raw.len() as u32).to_ne_bytes())
}
