//! What kind of place an IP address is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// What kind of place an IP address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AddressClass {
    /// The internet. The documentation ranges count as public.
    Public,
    /// RFC 1918, carrier-grade NAT, unique local, site-local and benchmarking ranges.
    Private,
    /// This machine.
    Loopback,
    /// Never reachable, with what it is.
    Forbidden(&'static str),
}

use AddressClass::{Forbidden, Loopback, Private, Public};

const METADATA: AddressClass = Forbidden("a cloud metadata address");
const LINK_LOCAL: AddressClass = Forbidden("a link-local address");
const MULTICAST: AddressClass = Forbidden("a multicast address");
const RESERVED: AddressClass = Forbidden("a reserved address");
const UNSPECIFIED: AddressClass = Forbidden("the unspecified address");

impl AddressClass {
    /// Classifies an address. IPv4 inside IPv6 is judged as its IPv4.
    pub(crate) fn of(address: IpAddr) -> Self {
        match unwrapped(address) {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => Self::of_v6(address),
        }
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        match address.octets() {
            // Most clouds; Alibaba; Azure's host agent; Oracle's older service.
            [169, 254, 169, 254] | [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, 192] => {
                METADATA
            }
            [0, 0, 0, 0] => UNSPECIFIED,
            [169, 254, ..] => LINK_LOCAL,
            [224..=239, ..] => MULTICAST,
            [255, 255, 255, 255] => Forbidden("the broadcast address"),
            [0 | 240..=255, ..] | [192, 0, 0, _] | [192, 88, 99, _] => RESERVED,
            [127, ..] => Loopback,
            [10, ..] | [172, 16..=31, ..] | [192, 168, ..] => Private,
            [100, 64..=127, ..] | [198, 18 | 19, ..] => Private,
            _ => Public,
        }
    }

    fn of_v6(address: Ipv6Addr) -> Self {
        match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0] => UNSPECIFIED,
            [0, 0, 0, 0, 0, 0, 0, 1] => Loopback,
            // AWS (with its DNS and pod identity neighbours), Google, Oracle, Akamai, Scaleway.
            [0xfd00, 0xec2, ..]
            | [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254]
            | [0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe]
            | [0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1]
            | [0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42] => METADATA,
            [0xfe80..=0xfebf, ..] => LINK_LOCAL,
            [0xff00..=0xffff, ..] => MULTICAST,
            [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] | [0x2001, 2, 0, ..] => Private,
            [0x2000..=0x3fff, ..] => Public,
            _ => RESERVED,
        }
    }
}

/// The IPv4 address that an IPv6 one leads to, or else the address itself.
pub(super) fn unwrapped(address: IpAddr) -> IpAddr {
    let IpAddr::V6(outer) = address else { return address };
    let v4 = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into();
    match outer.segments() {
        // Mapped, and NAT64 with the well-known and the local-use prefix.
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0 | 1, 0, 0, 0, high, low] => {
            v4(high, low)
        }
        // 6to4.
        [0x2002, high, low, ..] => v4(high, low),
        // Teredo inverts the client's address.
        [0x2001, 0, .., high, low] => v4(!high, !low),
        _ => address,
    }
}

/// Whether [`unwrapped`] changes some address of the range.
pub(super) fn holds_wrapped(range: IpNet) -> bool {
    let starts = [[0x64, 0xff9b, 0], [0x64, 0xff9b, 1], [0x2002, 0, 0], [0x2001, 0, 0]];
    let starts = starts.map(|[a, b, c]| IpAddr::from([a, b, c, 0, 0, 0, 0, 0]));
    unwrapped(range.network()).is_ipv4() && range.addr().is_ipv6()
        || starts.iter().any(|start| range.contains(start))
}
