//! A reply fits its query, tells a refused name nothing, and gives only addresses that lead back.
#![no_main]

use std::net::{Ipv4Addr, Ipv6Addr};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use vis_jail::policy::network::{Host, HostPattern};
use vis_jail_fuzz::spelt;

const DENIED: &str = "denied.test";
const WORDS: [&str; 8] = [
    // A header with one question, and one with an additional record too.
    "\0\x07\x01\0\0\x01\0\0\0\0\0\0",
    "\0\x07\x01\0\0\x01\0\0\0\0\0\x01",
    "\x06denied\x04test",
    "\x09localhost",
    "\x011\x010\x010\x03240\x07in-addr\x04arpa",
    // The end of a name, with A, AAAA and PTR.
    "\0\0\x01\0\x01",
    "\0\0\x1c\0\x01",
    "\0\0\x0c\0\x01",
];

thread_local! {
    static RESPOND: Box<dyn Fn(&[u8], bool) -> Option<Vec<u8>>> =
        Box::new(vis_jail::fuzzing::dns(DENIED));
}

fn respond(query: &[u8], datagram: bool) -> Option<Vec<u8>> {
    RESPOND.with(|respond| respond(query, datagram))
}

fn name_behind(address: Ipv4Addr) -> String {
    let [a, b, c, d] = address.octets();
    let name = format!("{d}.{c}.{b}.{a}.in-addr.arpa");
    let mut query = Packet::new_query(1);
    let name = Name::new(&name).unwrap();
    query.questions.push(Question::new(name, TYPE::PTR.into(), CLASS::IN.into(), false));
    let reply = respond(&query.build_bytes_vec().unwrap(), false).unwrap();
    match &Packet::parse(&reply).unwrap().answers[0].rdata {
        RData::PTR(name) => name.0.to_string(),
        other => panic!("{other:?}"),
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let bytes = spelt(data, &WORDS);
    let Some(reply_bytes) = respond(&bytes, true) else { return };
    assert_eq!(respond(&reply_bytes, true), None, "two servers could answer each other for ever");
    let (query, reply) = (Packet::parse(&bytes).unwrap(), Packet::parse(&reply_bytes).unwrap());
    assert!(reply.id() == query.id() && reply.has_flags(PacketFlag::RESPONSE));
    let room = query.opt().map_or(0, |options| options.udp_packet_size).max(512);
    assert!(reply_bytes.len() <= room.into(), "{} bytes do not fit", reply_bytes.len());

    let [question] = &query.questions[..] else {
        return assert!(reply.rcode() != RCODE::NoError && reply.answers.is_empty());
    };
    assert_eq!(reply.questions[0].qname, question.qname);
    for answer in &reply.answers {
        assert_eq!(answer.name, question.qname);
        if matches!(answer.rdata, RData::PTR(_)) {
            continue;
        }
        let host = Host::parse(&question.qname.to_string()).unwrap();
        assert!(!HostPattern::parse(DENIED).unwrap().matches(&host, 443));
        match &answer.rdata {
            RData::A(it) if host.is_loopback() => assert!(Ipv4Addr::from(it.address).is_loopback()),
            RData::A(it) => assert_eq!(name_behind(it.address.into()), host.to_string()),
            RData::AAAA(it) if host.is_loopback() => {
                assert!(Ipv6Addr::from(it.address).is_loopback());
            }
            RData::AAAA(it) => assert_eq!(it.address >> 64, 0x100 << 48),
            other => panic!("{other:?}"),
        }
    }
});
