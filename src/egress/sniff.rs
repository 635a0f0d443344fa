//! Tells from a client's first bytes what a tunnel carries.

use super::http::MAX_HEAD;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
const ALERT: u8 = 21;
const WARNING: u8 = 1;
const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Opening {
    /// More bytes are needed to tell.
    Unfinished,
    /// A ClientHello, with every server name in it.
    Tls(Vec<String>),
    /// TLS records, from which no ClientHello can be read.
    BrokenTls,
    Http1,
    Http2,
    Other,
}

/// `patient` waits for the whole of a request line. It is for tunnels that must carry HTTP, since
/// the start of one may be a complete message of another protocol.
pub(super) fn sniff(bytes: &[u8], patient: bool) -> Opening {
    let opening = match bytes {
        [] => Opening::Unfinished,
        // A server may skip an alert or a cipher change that comes before the hello.
        [20..=HANDSHAKE, ..] if bytes.len() < 6 => Opening::Unfinished,
        [20..=HANDSHAKE, 3, ..] => hello(bytes),
        // Go's servers take any version below 0x1000 before the hello has settled one.
        [HANDSHAKE, 0..=15, _, _, _, CLIENT_HELLO, ..] | [ALERT, 0..=15, _, 0, 2, WARNING, ..] => {
            hello(bytes)
        }
        _ if bytes.starts_with(HTTP2_PREFACE) => Opening::Http2,
        _ => request_line(bytes, patient),
    };
    match opening {
        Opening::Unfinished if bytes.len() > MAX_HEAD => Opening::BrokenTls,
        opening => opening,
    }
}

fn request_line(bytes: &[u8], patient: bool) -> Opening {
    let mut request = httparse::Request::new(&mut []);
    let parsed = request.parse(bytes);
    // Anything but a path is meant for a proxy behind the tunnel, and no CONNECT is for a site.
    let is_for_a_site =
        request.path.is_some_and(|path| path.starts_with('/')) && request.method != Some("CONNECT");
    let for_origin = patient || is_for_a_site;
    match (request.version, parsed) {
        (Some(_), _) if for_origin => Opening::Http1,
        (None, Ok(_)) if patient && bytes.len() > MAX_HEAD => Opening::Http1,
        (None, Ok(_)) if patient => Opening::Unfinished,
        _ if patient && HTTP2_PREFACE.starts_with(bytes) => Opening::Unfinished,
        _ => Opening::Other,
    }
}

/// Puts the hello together from as many records as it was split into.
fn hello(bytes: &[u8]) -> Opening {
    let (mut records, mut message) = (Reader(bytes), Vec::new());
    loop {
        let (Some(header), Some(fragment)) = (records.take(3), records.block(2)) else {
            return Opening::Unfinished;
        };
        message.extend_from_slice(fragment.0);
        if header[0] != HANDSHAKE || message.first() != Some(&CLIENT_HELLO) {
            return Opening::BrokenTls;
        }
        if let Some(body) = Reader(&message[1..]).block(3) {
            return server_names(body).map_or(Opening::BrokenTls, Opening::Tls);
        }
    }
}

/// RFC 8446, section 4.1.2, and RFC 6066, section 3.
fn server_names(mut hello: Reader) -> Option<Vec<String>> {
    let _version_and_random = hello.take(34)?;
    let (_session, _suites, _compression) = (hello.block(1)?, hello.block(2)?, hello.block(1)?);
    let mut extensions = if hello.0.is_empty() { hello } else { hello.block(2)? };
    let mut names = Vec::new();
    while !extensions.0.is_empty() {
        let (kind, mut data) = (extensions.take(2)?, extensions.block(2)?);
        let mut list = if kind == [0, 0] { data.block(2)? } else { continue };
        while let Some(_name_type) = list.take(1) {
            names.push(String::from_utf8_lossy(list.block(2)?.0).into_owned());
        }
    }
    Some(names)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    /// Takes bytes whose count comes first, in `width` bytes.
    fn block(&mut self, width: usize) -> Option<Self> {
        let length = self.take(width)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        self.take(length).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The handshake message of a real client, without its record header.
    fn hello_for(name: &'static str) -> Vec<u8> {
        let config = rustls::ClientConfig::builder_with_provider(crate::egress::trust::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(rustls::RootCertStore::empty())
            .with_no_client_auth();
        let client = rustls::ClientConnection::new(config.into(), name.try_into().unwrap());
        let mut record = Vec::new();
        client.unwrap().write_tls(&mut record).unwrap();
        record.split_off(5)
    }

    fn records(message: &[u8], size: usize) -> Vec<u8> {
        let record = |part: &[u8]| {
            [&[HANDSHAKE, 3, 1], &(part.len() as u16).to_be_bytes()[..], part].concat()
        };
        message.chunks(size).flat_map(record).collect()
    }

    #[test]
    fn the_server_name_is_found_however_the_hello_is_split() {
        let hello = hello_for("example.com");
        for size in [1, 7, 100, hello.len()] {
            let bytes = records(&hello, size);
            assert_eq!(sniff(&bytes, false), Opening::Tls(vec!["example.com".into()]));
            assert!((0..bytes.len()).all(|cut| sniff(&bytes[..cut], false) == Opening::Unfinished));
        }
        assert_eq!(sniff(&records(&hello_for("192.0.2.1"), 999), false), Opening::Tls(vec![]));
    }

    #[test]
    fn a_hello_cannot_hide_behind_another_record() {
        let hello = records(&hello_for("example.com"), 999);
        for prefix in [&[21, 3, 3, 0, 2, 1, 90][..], &[20, 3, 3, 0, 1, 1], &[22, 3, 1, 0, 0]] {
            assert_eq!(sniff(&[prefix, &hello].concat(), false), Opening::BrokenTls);
        }
    }

    #[test]
    fn a_hello_cannot_hide_behind_an_odd_record_version() {
        for major in [0, 2, 15] {
            let mut hello = records(&hello_for("example.com"), 999);
            hello[1] = major;
            assert_eq!(sniff(&hello, false), Opening::Tls(vec!["example.com".into()]));
            let warned = [&[ALERT, major, 1, 0, 2, 1, 90], &hello[..]].concat();
            assert_eq!(sniff(&warned, false), Opening::BrokenTls);
        }
    }

    #[test]
    fn other_protocols_are_not_kept_waiting() {
        let postgres = [0, 0, 0, 8, 4, 210, 22, 47];
        for bytes in
            [&b"SSH-2.0-x\r\n"[..], b"PING", b"GET key\r\n", &postgres, &[22, 0, 0, 0, 1, 0]]
        {
            assert_eq!(sniff(bytes, false), Opening::Other, "{bytes:?}");
        }
        assert_eq!(sniff(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", false), Opening::Http1);
        assert_eq!(sniff(b"GET / HT", true), Opening::Unfinished);
        assert_eq!(sniff(b"SSH-2.0-x\r\n", true), Opening::Other);
    }

    #[test]
    fn a_mongodb_message_of_277_bytes_is_no_alert() {
        assert!(matches!(sniff(&[21, 1, 0, 0, 2, 0, 0, 0], false), Opening::Other));
    }
}
