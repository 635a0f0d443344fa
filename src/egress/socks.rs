//! The SOCKS5 lane (RFC 1928). It offers CONNECT alone, so no UDP leaves through it.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::dial::in_time;
use super::failure::Failure;
use super::gate::{Gate, Lane};
use super::token::Token;
use super::tunnel::Tunnel;
use crate::policy::network::{Host, Target};

pub(super) const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;
const CONNECT: u8 = 1;

#[derive(Clone, Copy)]
pub(super) enum Reply {
    Succeeded = 0,
    NotAllowed = 2,
    NetworkUnreachable = 3,
    HostUnreachable = 4,
    ConnectionRefused = 5,
    CommandNotSupported = 7,
    AddressNotSupported = 8,
}

pub(super) async fn serve(gate: Arc<Gate>, mut client: TcpStream) -> io::Result<()> {
    let opened = match in_time(read_request(&mut client, gate.token.get())).await? {
        Ok(target) => {
            let target = gate.stand_ins.restore(target);
            Box::pin(Tunnel::open(gate, Lane::Socks, target)).await.map_err(reply_for)
        }
        Err(reply) => Err(reply),
    };
    let reply = *opened.as_ref().err().unwrap_or(&Reply::Succeeded);
    client.write_all(&[VERSION, reply as u8, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    if let Ok(tunnel) = opened {
        tunnel.carry(client, Vec::new()).await;
    }
    Ok(())
}

fn reply_for(failure: Failure) -> Reply {
    match failure.kind() {
        ErrorKind::PermissionDenied => Reply::NotAllowed,
        ErrorKind::ConnectionRefused => Reply::ConnectionRefused,
        ErrorKind::NetworkUnreachable => Reply::NetworkUnreachable,
        _ => Reply::HostUnreachable,
    }
}

pub(super) async fn read_request(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
    token: Option<&Token>,
) -> io::Result<Result<Target, Reply>> {
    let [_version] = read(client).await?;
    let methods = read_counted(client).await?;
    if token.is_none() && methods.contains(&NO_AUTHENTICATION) {
        client.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    } else if methods.contains(&PASSWORD) {
        // With no token, only the jail can reach this port, so any name and password will do (RFC 1929).
        client.write_all(&[VERSION, PASSWORD]).await?;
        let [version] = read(client).await?;
        let (_user, password) = (read_counted(client).await?, read_counted(client).await?);
        let is_wrong = token.is_some_and(|token| !token.is(&password));
        client.write_all(&[version, is_wrong.into()]).await?;
        if is_wrong {
            return Err(ErrorKind::PermissionDenied.into());
        }
    } else {
        client.write_all(&[VERSION, 0xff]).await?;
        return Err(ErrorKind::Unsupported.into());
    }

    let [_version, command, _reserved, address_type] = read(client).await?;
    let host = match address_type {
        1 => Ok(IpAddr::from(read::<4>(client).await?).into()),
        4 => Ok(IpAddr::from(read::<16>(client).await?).into()),
        3 => Host::parse(&String::from_utf8_lossy(&read_counted(client).await?)),
        _ => return Ok(Err(Reply::AddressNotSupported)),
    };
    Ok(match (command, host, client.read_u16().await?) {
        (CONNECT, Ok(host), port @ 1..) => Ok(Target::new(host, port)),
        (CONNECT, ..) => Err(Reply::NotAllowed),
        _ => Err(Reply::CommandNotSupported),
    })
}

async fn read<const N: usize>(client: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn read_counted(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
