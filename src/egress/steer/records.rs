//! Records other than addresses, which Kerberos and `mongodb+srv` need, from the host's servers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, ResourceRecord, TYPE};
use tokio::net::{TcpStream, UdpSocket};

use super::dns::{read_message, write_message};
use crate::egress::random_bytes;
use crate::policy::network::Host;

const SERVER_PATIENCE: Duration = Duration::from_secs(4);
/// Those that carry no addresses. An HTTPS record's hints and keys would lead around the gate.
const FORWARDED: [TYPE; 8] =
    [TYPE::SRV, TYPE::TXT, TYPE::MX, TYPE::CNAME, TYPE::NS, TYPE::SOA, TYPE::CAA, TYPE::NAPTR];

/// Asks about an allowed name, in a new query that holds nothing else of the command's.
pub(super) async fn fetch(host: &Host, kind: TYPE) -> Result<Vec<ResourceRecord<'static>>, RCODE> {
    if !FORWARDED.contains(&kind) {
        return Ok(Vec::new());
    }
    let settings = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let servers = settings.lines().filter_map(|line| {
        line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok()
    });
    for server in servers.take(3) {
        let asked = tokio::time::timeout(SERVER_PATIENCE, ask(server, host, kind)).await;
        let Ok(Ok(reply)) = asked else { continue };
        let Ok(reply) = Packet::parse(&reply) else { continue };
        match reply.rcode() {
            RCODE::NoError => {
                let answers = reply.answers.into_iter();
                let kept = answers.filter(|record| FORWARDED.contains(&record.rdata.type_code()));
                return Ok(kept.map(ResourceRecord::into_owned).collect());
            }
            RCODE::NameError => return Err(RCODE::NameError),
            _ => {}
        }
    }
    Err(RCODE::ServerFailure)
}

async fn ask(server: IpAddr, host: &Host, kind: TYPE) -> io::Result<Vec<u8>> {
    let ([high, low, ..], name) = (random_bytes()?, host.to_string());
    let mut query = Packet::new_query(u16::from_be_bytes([high, low]));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(
        Name::new_unchecked(&name),
        kind.into(),
        CLASS::IN.into(),
        false,
    ));
    let query = query.build_bytes_vec().map_err(io::Error::other)?;

    let any: IpAddr =
        if server.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect((server, 53)).await?;
    socket.send(&query).await?;
    let mut reply = Vec::with_capacity(4096);
    while !reply.starts_with(&[high, low]) {
        reply.clear();
        socket.recv_buf(&mut reply).await?;
    }
    if simple_dns::header_buffer::has_flags(&reply, PacketFlag::TRUNCATION).unwrap_or(false) {
        let mut stream = TcpStream::connect((server, 53)).await?;
        write_message(&mut stream, &query).await?;
        reply = read_message(&mut stream).await?;
    }
    Ok(reply)
}
