//! ssh's `ProxyCommand` in a jail that has no direct connections. It runs inside the jail, and
//! joins its standard streams to a tunnel through the proxy.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;

use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use super::http::MAX_HEAD;
use crate::policy::network::{Host, Target};
use crate::text::printable;

/// Holds `HOST:PORT`, and makes a program that links this library the connector.
pub(crate) const VARIABLE: &str = "VIS_JAIL_CONNECT";

/// Gives the exit status.
pub(crate) fn run(destination: &str) -> i32 {
    let Err(problem) = connect(destination).and_then(carry) else { return 0 };
    eprintln!("vis-jail: {}", printable(problem));
    1
}

fn connect(destination: &str) -> io::Result<BufReader<TcpStream>> {
    let target = target(destination).map_err(io::Error::other)?;
    let proxy = std::env::var("https_proxy").ok().and_then(|url| Url::parse(&url).ok());
    let proxy = proxy.ok_or(io::Error::other("https_proxy no longer names the jail's proxy"))?;
    let mut stream = TcpStream::connect(&*proxy.socket_addrs(|| None)?)?;
    stream.set_nodelay(true)?;
    let user_info = format!("{}:{}", proxy.username(), proxy.password().unwrap_or_default());
    let request = format!(
        "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nProxy-Authorization: Basic {}\r\n\r\n",
        BASE64_STANDARD.encode(user_info)
    );
    stream.write_all(request.as_bytes())?;

    let mut stream = BufReader::new(stream);
    let lines = stream.by_ref().take(MAX_HEAD as u64).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    if head.first().is_some_and(|status| status.split(' ').nth(1) == Some("200")) {
        return Ok(stream);
    }
    let reason = head.iter().find_map(|line| line.strip_prefix("X-Proxy-Error: vis-jail: "));
    Err(io::Error::other(reason.unwrap_or("the jail's proxy did not answer")))
}

/// ssh puts no brackets around an IPv6 address.
fn target(destination: &str) -> Result<Target, String> {
    let parts =
        destination.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parts.ok_or(format!("{destination:?} is not HOST:PORT"))?;
    Ok(Target::new(Host::parse(host)?, port))
}

/// Ends when the server does. The end of stdin is passed on as a half-close.
fn carry(mut stream: BufReader<TcpStream>) -> io::Result<()> {
    let mut upstream = stream.get_ref().try_clone()?;
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    std::thread::Builder::new().spawn(move || {
        let _ = pass_on(&mut input, &mut upstream);
        upstream.shutdown(Shutdown::Write)
    })?;
    // A file has no line buffer to hold bytes back.
    pass_on(&mut stream, &mut File::from(io::stdout().as_fd().try_clone_to_owned()?))
}

/// Behind `dyn`, `copy` does not splice, which would hold ssh's pipe locked while it waits.
fn pass_on(from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
    io::copy(from, to).map(drop)
}
