//! Real third-party tools at work in the jail, against real servers in the sealed network.

#[path = "../tests/rig/hosts.rs"]
mod hosts;
#[path = "../tests/rig/mod.rs"]
mod rig;

mod clients;
mod first_job;
mod workflows;
