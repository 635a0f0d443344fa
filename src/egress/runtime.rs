//! The thread that one jail's connections are served on. It starts when it is first needed.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use super::gate::Gate;
use super::proxy;

/// How long a finished jail's last bytes may wait for a slow server.
pub(super) const LINGER: Duration = Duration::from_secs(5);

/// Dropping the sender ends the runtime.
pub(super) type Running = (Handle, oneshot::Sender<()>);

/// Starts a runtime that serves the proxy port.
pub(super) fn start(gate: &Arc<Gate>, listener: &TcpListener) -> io::Result<Running> {
    let (handle, stop) = start_idle()?;
    let _entered = handle.enter();
    listener.set_nonblocking(true)?;
    handle.spawn(proxy::serve(gate.clone(), listener.try_clone()?.try_into()?));
    Ok((handle.clone(), stop))
}

pub(super) fn start_idle() -> io::Result<Running> {
    let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(64).build()?;
    let handle = runtime.handle().clone();
    let (stop, stopped) = oneshot::channel();
    std::thread::Builder::new().name("vis-jail-proxy".into()).spawn(move || {
        let _ = runtime.block_on(stopped);
        // A lookup or a question may be blocked for a long time yet.
        runtime.shutdown_background();
    })?;
    Ok((handle, stop))
}
