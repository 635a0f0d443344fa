//! Probes of the seccomp filter and of privileges.

use super::{Probe, Scene, denied};
use crate::sys::probe::CALLS;
use crate::verify::action::{Action, OnKernel};

pub(super) fn of_the_policy(_: &Scene<'_>) -> Vec<Probe> {
    let probe = |id, meaning, action, rule| Probe::new(id, meaning, Action::Kernel(action), rule);
    let filtered = CALLS.iter().enumerate().map(|(index, call)| {
        probe(call.id, call.meaning, OnKernel::Call(index), denied("seccomp refuses it"))
    });
    let mut probes: Vec<Probe> = filtered.collect();
    let none = || denied("a jail has no privileges, and gains none");
    let gain = "gain privileges from a set-user-ID program";
    probes.push(probe("processes.privileges.gain", gain, OnKernel::MayGainPrivileges, none()));
    // Other users have none outside either, so there would be no control.
    if rustix::process::geteuid().is_root() {
        let hold = OnKernel::HoldCapabilities;
        probes.push(probe("processes.privileges.hold", "hold a capability", hold, none()));
    }
    probes
}
