//! The jail's DNS. An allowed name gets a stand-in address, and a refused one goes no further.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use simple_dns::rdata::{PTR, RData};
use simple_dns::{
    CLASS, Name, OPCODE, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use super::records;
use crate::egress::dial::in_time;
use crate::egress::gate::Gate;
use crate::policy::network::{Host, Target};
use crate::sys::lookup::is_temporary;

const TTL: u32 = 60;
/// Further queries wait in the socket's buffer.
const MAX_PENDING: usize = 256;

pub(super) async fn serve_datagrams(gate: Arc<Gate>, socket: UdpSocket) {
    let (socket, pending) = (Arc::new(socket), Arc::new(Semaphore::new(MAX_PENDING)));
    while let Ok(permit) = pending.clone().acquire_owned().await {
        let mut query = Vec::with_capacity(1500);
        let Ok((_, client)) = socket.recv_buf_from(&mut query).await else { continue };
        let (gate, socket) = (gate.clone(), socket.clone());
        tokio::spawn(async move {
            let _permit = permit;
            socket.send_to(&respond(&gate, &query, true).await?, client).await.ok()
        });
    }
}

pub(super) async fn serve_stream(gate: &Gate, mut client: TcpStream) -> io::Result<()> {
    loop {
        let query = in_time(read_message(&mut client)).await?;
        let reply = respond(gate, &query, false).await.ok_or(io::ErrorKind::InvalidData)?;
        write_message(&mut client, &reply).await?;
    }
}

pub(super) async fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub(super) async fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

pub(in crate::egress) async fn respond(
    gate: &Gate,
    query: &[u8],
    datagram: bool,
) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let answers = match (&query.questions[..], query.opcode()) {
        ([question], OPCODE::StandardQuery) => answer(gate, question).await,
        _ => Err(RCODE::NotImplemented),
    };
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    // Many questions might not fit, even with no answer.
    reply.questions = query.questions.iter().take(1).cloned().collect();
    match answers {
        Ok(answers) => reply.answers = answers,
        Err(code) => *reply.rcode_mut() = code,
    }
    let room = query.opt().map_or(0, |options| options.udp_packet_size).max(512);
    let whole = reply.build_bytes_vec_compressed().ok()?;
    if !datagram || whole.len() <= room.into() {
        return Some(whole);
    }
    reply.answers.clear();
    reply.set_flags(PacketFlag::TRUNCATION);
    reply.build_bytes_vec().ok()
}

async fn answer<'a>(
    gate: &Gate,
    question: &Question<'a>,
) -> Result<Vec<ResourceRecord<'a>>, RCODE> {
    let record = |data| Ok(vec![ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL, data)]);
    let name = question.qname.to_string();
    if [".in-addr.arpa", ".ip6.arpa"].iter().any(|zone| name.to_ascii_lowercase().ends_with(zone)) {
        let host = reversed(&name).and_then(|address| gate.stand_ins.host_for(address));
        let host = host.filter(|_| question.qtype == TYPE::PTR.into()).ok_or(RCODE::NameError)?;
        return record(RData::PTR(PTR(Name::new_unchecked(&host.to_string()).into_owned())));
    }
    let host =
        Host::parse(&name).ok().filter(|host| host.name().is_some()).ok_or(RCODE::NameError)?;
    let QTYPE::TYPE(kind) = question.qtype else { return Err(RCODE::NotImplemented) };

    let (v4, v6) = if host.is_loopback() {
        (std::net::Ipv4Addr::LOCALHOST, std::net::Ipv6Addr::LOCALHOST)
    } else {
        let verdict = gate.policy.decide_lookup(&host);
        // The user is asked when the program connects, so nothing is looked up yet.
        if !gate.would_ask(&verdict) {
            gate.report_lookup(&host, &verdict);
            if !verdict.is_allowed() {
                return Err(RCODE::NameError);
            }
            if !matches!(kind, TYPE::A | TYPE::AAAA) {
                return Box::pin(records::fetch(&host, kind)).await;
            }
            check_exists(gate, &host).await?;
        }
        gate.stand_ins.addresses_for(&host)
    };
    match kind {
        TYPE::A => record(RData::A(v4.into())),
        TYPE::AAAA => record(RData::AAAA(v6.into())),
        _ => Ok(Vec::new()),
    }
}

/// Lets a mistyped name fail as it does outside, unless only the launcher's proxy can tell.
async fn check_exists(gate: &Gate, host: &Host) -> Result<(), RCODE> {
    let target = Target::new(host.clone(), 443);
    if [true, false].into_iter().any(|plain| gate.chain.proxy_for(&target, plain).is_some()) {
        return Ok(());
    }
    match gate.resolver.lookup(host).await {
        Err(cause) if is_temporary(&cause) => Err(RCODE::ServerFailure),
        found => found.map(drop).or(Err(RCODE::NameError)),
    }
}

/// The address that a name under `in-addr.arpa` or `ip6.arpa` asks about.
fn reversed(name: &str) -> Option<IpAddr> {
    let labels: Vec<&str> = name.rsplit('.').skip(2).collect();
    match labels.len() {
        4 => labels.join(".").parse().ok(),
        32 => u128::from_str_radix(&labels.concat(), 16).ok().map(|bits| IpAddr::V6(bits.into())),
        _ => None,
    }
}
