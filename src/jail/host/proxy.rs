//! Joins the egress to a jail, in the way that its backend offers.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::Warden;
use crate::egress::{Egress, HostProxy};
use crate::plan::Plan;
use crate::{Backend, Error};

pub(super) enum Proxy {
    /// In the jail's own network.
    #[cfg(target_os = "linux")]
    Inside(crate::egress::Serving),
    #[cfg(target_os = "linux")]
    Brokered(crate::backend::Liaison),
    /// On the host's loopback.
    OnHost(HostProxy),
}

impl Proxy {
    /// Serves the descriptors that an init has handed out.
    #[cfg(target_os = "linux")]
    pub(super) fn serve(
        backend: Backend,
        egress: Egress,
        doorway: Vec<OwnedFd>,
        plan: &Arc<Plan>,
        warden: &Arc<Warden>,
        trace: bool,
    ) -> Result<Self, Error> {
        use crate::error::Step;
        use crate::process::channel::exactly;
        use crate::process::trace::tracer;

        let other_calls = trace.then(|| tracer(plan.clone(), warden.observer.clone()));
        let served = match backend {
            Backend::Landlock => exactly(doorway).and_then(|[broker]| {
                let reception = egress.reception();
                crate::backend::Liaison::start(broker.into(), plan.clone(), reception, other_calls)
                    .map(Self::Brokered)
            }),
            _ => exactly(doorway).and_then(|[proxy, resolver, notifications]| {
                let (proxy, resolver, sockets) =
                    (proxy.into(), resolver.into(), Arc::new(Arc::downgrade(warden)));
                let doorway =
                    crate::egress::Doorway { proxy, resolver, notifications, sockets, other_calls };
                egress.serve(doorway).map(Self::Inside)
            }),
        };
        served.step(|| "start the proxy")
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn serve(
        _: Backend,
        _: Egress,
        _: Vec<OwnedFd>,
        _: &Arc<Plan>,
        _: &Arc<Warden>,
        _: bool,
    ) -> Result<Self, Error> {
        unreachable!("only on Linux does an init hand out descriptors")
    }

    /// Passes on what the jail's last processes sent.
    pub(super) fn finish(self) {
        match self {
            #[cfg(target_os = "linux")]
            Self::Inside(serving) => serving.finish(),
            #[cfg(target_os = "linux")]
            Self::Brokered(liaison) => liaison.finish(),
            Self::OnHost(proxy) => proxy.finish(),
        }
    }
}

/// The proxy's threads are not waited for, so they must not be the last to hold the init.
#[cfg(target_os = "linux")]
impl crate::egress::JailSockets for std::sync::Weak<Warden> {
    fn socket(
        &self,
        family: rustix::net::AddressFamily,
        kind: rustix::net::SocketType,
    ) -> std::io::Result<OwnedFd> {
        use crate::backend::protocol::Request;
        let request = Request::Socket { family: family.as_raw(), kind: kind.as_raw() };
        let warden = self.upgrade().ok_or(std::io::ErrorKind::BrokenPipe)?;
        crate::process::channel::exactly(warden.init.ask(&request)?).map(|[socket]| socket)
    }
}
