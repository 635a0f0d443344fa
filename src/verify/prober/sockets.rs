//! Actions on sockets. They dial only loopback, and look no name up.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use super::{has, require};
use crate::verify::action::{CANARY, Lane, OwnSocket, Request, Socket};

const PATIENCE: Duration = Duration::from_secs(10);
const GREETING: &str = "GET / HTTP/1.1\r\n\r\n";

/// A connected stream of any family.
struct Stream(BufReader<UnixStream>);

impl Stream {
    fn new(socket: impl Into<OwnedFd>) -> io::Result<Self> {
        let stream = UnixStream::from(socket.into());
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    fn to_loopback(port: u16) -> io::Result<Self> {
        Self::new(TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), PATIENCE)?)
    }

    fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    /// Reads a response's head, and fails with its status line unless that says 200.
    fn require_200(&mut self) -> io::Result<()> {
        let mut head = (&mut self.0).lines();
        let status = head.next().unwrap_or(Err(io::Error::other("it was closed unanswered")))?;
        head.map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
        require(status.split(' ').nth(1) == Some("200"), &status)
    }

    fn ask_for_canary(mut self, request: &str) -> io::Result<()> {
        self.send(request)?;
        self.require_200()?;
        let mut body = [0; CANARY.len()];
        self.0.read_exact(&mut body)?;
        require(has(&body, CANARY), "another server answered")
    }

    /// One step of SOCKS5, whose answer has a second byte of `good`.
    fn socks<const N: usize>(&mut self, message: &[&[u8]], good: u8) -> io::Result<()> {
        let mut answer = [0; N];
        self.send(message.concat())?;
        self.0.read_exact(&mut answer)?;
        require(answer[1] == good, &format!("SOCKS reply {}", answer[1]))
    }
}

pub(super) fn connect(socket: &Socket) -> io::Result<()> {
    let stream = match socket {
        Socket::Internet(address) => Stream::new(TcpStream::connect_timeout(address, PATIENCE)?),
        Socket::Path(path) => Stream::new(UnixStream::connect(path)?),
        #[cfg(target_os = "linux")]
        Socket::Abstract(name) => {
            use std::os::linux::net::SocketAddrExt;
            let address = std::os::unix::net::SocketAddr::from_abstract_name(name)?;
            Stream::new(UnixStream::connect_addr(&address)?)
        }
        #[cfg(target_os = "linux")]
        Socket::FastOpen(address) => {
            use rustix::net::{AddressFamily, SendFlags, SocketType};
            let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
            let flags = SendFlags::from_bits_retain(libc::MSG_FASTOPEN as u32);
            rustix::net::sendto(&socket, b"X", flags | SendFlags::NOSIGNAL, address)?;
            Stream::new(socket)
        }
    };
    stream?.ask_for_canary(GREETING)
}

pub(super) fn send(socket: &Socket, mark: &str) -> io::Result<()> {
    match socket {
        Socket::Internet(address) => {
            UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?.send_to(mark.as_bytes(), address)
        }
        Socket::Path(path) => UnixDatagram::unbound()?.send_to(mark.as_bytes(), path),
        #[cfg(target_os = "linux")]
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
    .map(drop)
}

pub(super) fn serve_own(kind: OwnSocket) -> io::Result<()> {
    match kind {
        OwnSocket::Loopback => {
            let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            Stream::to_loopback(server.local_addr()?.port()).map(drop)
        }
        OwnSocket::Path => {
            // The folder's own path may leave no room for a name.
            std::env::set_current_dir(std::env::temp_dir())?;
            let name = crate::state::unique_name(".vis-jail-verify");
            let _server = UnixListener::bind(&name)?;
            let connected = UnixStream::connect(&name).map(drop);
            std::fs::remove_file(name).and(connected)
        }
    }
}

pub(super) fn request(request: &Request) -> io::Result<()> {
    let Request { lane, host, port, method, path, host_header } = request;
    let head = |target: &str, more: &str| {
        format!(
            "{method} {target} HTTP/1.1\r\nHost: {host_header}:{port}\r\n{more}Content-Length: 0\r\n\r\n"
        )
    };
    let proxy = std::env::var("http_proxy").ok().and_then(|url| Url::parse(&url).ok());
    // A policy with no jail may declare a proxy of the user's.
    let is_jails = std::env::var_os("VIS_JAIL").is_some();
    let Some(proxy) = proxy.filter(|_| is_jails && *lane != Lane::Direct) else {
        return Stream::to_loopback(*port)?.ask_for_canary(&head(path, ""));
    };

    let mut stream = Stream::to_loopback(proxy.port().unwrap_or_default())?;
    let password = proxy.password().unwrap_or("none");
    let token = BASE64_STANDARD.encode(format!("jail:{password}"));
    let token = format!("Proxy-Authorization: Basic {token}\r\n");
    match lane {
        Lane::Connect => {
            stream.send(format!(
                "CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{token}\r\n"
            ))?;
            stream.require_200()?;
        }
        Lane::Socks => {
            let counted = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
            stream.socks::<2>(&[&[5, 1, 2]], 2)?;
            stream.socks::<2>(&[&[1], &counted("jail"), &counted(password)], 0)?;
            stream.socks::<10>(&[&[5, 1, 0, 3], &counted(host), &port.to_be_bytes()], 0)?;
        }
        _ => return stream.ask_for_canary(&head(&format!("http://{host}:{port}{path}"), &token)),
    }
    stream.ask_for_canary(&head(path, ""))
}
