//! The addresses of a connected TCP socket that the broker has no copy of, from `sock_diag`.

use std::net::{IpAddr, SocketAddr};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::super::caller::Caller;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER: usize = size_of::<libc::nlmsghdr>();
/// Established, or one of the five ways of closing in which a program can still have the socket.
const STATES: u32 = 1 << 1 | 1 << 4 | 1 << 5 | 1 << 8 | 1 << 9 | 1 << 11;
/// The kernel puts no more in one reply.
const LONGEST_REPLY: usize = 32 << 10;

/// In the order in which the kernel lists them.
#[derive(Clone, Copy)]
pub(super) enum End {
    Own,
    Peer,
}

/// Of the socket that is the call's first argument. `port`, unless zero, narrows the search.
pub(super) fn address(caller: &Caller, inode: u64, end: End, port: u16) -> Option<SocketAddr> {
    let (link, mut name) = (caller.link_to(caller.int(0)), [0; 32]);
    let length = rustix::fs::getxattr(link, "system.sockprotoname", &mut name).ok()?;
    let family = match &name[..length] {
        b"TCP\0" => libc::AF_INET,
        b"TCPv6\0" => libc::AF_INET6,
        _ => return None,
    };
    let (style, flags) = (SocketType::DGRAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
    let kernel =
        net::socket_with(AddressFamily::NETLINK, style, flags, Some(netlink::SOCK_DIAG)).ok()?;
    net::send(&kernel, &request(family as u8, end, port), SendFlags::empty()).ok()?;
    let mut reply = vec![0; LONGEST_REPLY];
    loop {
        let (length, _) = net::recv(&kernel, &mut reply[..], RecvFlags::empty()).ok()?;
        let mut rest = &reply[..length];
        while !rest.is_empty() {
            let length = u32::from_ne_bytes(field(rest, 0)?) as usize;
            let entry = rest.get(HEADER..length)?;
            // Any other kind ends the list.
            if u16::from_ne_bytes(field(rest, 4)?) != SOCK_DIAG_BY_FAMILY {
                return None;
            } else if u64::from(u32::from_ne_bytes(field(entry, 68)?)) == inode {
                return address_in(entry, end);
            }
            rest = rest.get(length.next_multiple_of(4)..)?;
        }
    }
}

/// A header and an `inet_diag_req_v2`.
fn request(family: u8, end: End, port: u16) -> Vec<u8> {
    let mut id = [0; 48];
    id[2 * end as usize..][..2].copy_from_slice(&port.to_be_bytes());
    let body = [&[family, libc::IPPROTO_TCP as u8, 0, 0][..], &STATES.to_ne_bytes(), &id].concat();
    let length = ((HEADER + body.len()) as u32).to_ne_bytes();
    let flags = ((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes();
    [&length[..], &SOCK_DIAG_BY_FAMILY.to_ne_bytes(), &flags, &[0; 8], &body].concat()
}

/// An `inet_diag_msg` has both ports, and then both hosts.
fn address_in(entry: &[u8], end: End) -> Option<SocketAddr> {
    let (port, host) = (4 + 2 * end as usize, 8 + 16 * end as usize);
    let host = match entry[0].into() {
        libc::AF_INET => IpAddr::from(field::<4>(entry, host)?),
        _ => IpAddr::from(field::<16>(entry, host)?),
    };
    Some(SocketAddr::new(host, u16::from_be_bytes(field(entry, port)?)))
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
