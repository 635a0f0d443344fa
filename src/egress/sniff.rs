//! Tells from a client's first bytes what a tunnel carries.

use super::http::MAX_HEAD;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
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
        [20..=HANDSHAKE, 3, ..] | [HANDSHAKE, 1..=15, _, _, _, CLIENT_HELLO, ..] => hello(bytes),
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
    // Anything but a path is meant for a proxy behind the tunnel.
    let for_origin = patient || request.path.is_some_and(|path| path.starts_with('/'));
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
