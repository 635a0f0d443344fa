//! The proxy port, which HTTP, CONNECT and SOCKS5 share.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

use super::dial::in_time;
use super::gate::Gate;
use super::http::Session;
use super::socks;

pub(super) async fn serve(gate: Arc<Gate>, listener: TcpListener) {
    loop {
        let client = accept(&listener).await;
        // At the limit, the clients after this one wait in the listener's backlog.
        let slot = gate.slot().await;
        let gate = gate.clone();
        tokio::spawn(async move {
            let _slot = slot;
            serve_client(gate, client).await
        });
    }
}

/// Waits out failures: they are about one client, or about descriptors that will be freed.
pub(super) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener
            .accept()
            .await
            .and_then(|(stream, _)| stream.set_nodelay(true).and(Ok(stream)))
        {
            Ok(stream) => return stream,
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

pub(super) async fn serve_client(gate: Arc<Gate>, client: TcpStream) -> io::Result<()> {
    let mut first = [0];
    in_time(client.peek(&mut first)).await?;
    if first == [socks::VERSION] {
        return Box::pin(socks::serve(gate, client)).await;
    }
    // Boxed, so that a long-lived tunnel does not keep the HTTP machinery's memory.
    if let Some((tunnel, client, early)) = Box::pin(Session::serve_proxy(gate, client)).await {
        tunnel.carry(client, early).await;
    }
    Ok(())
}
