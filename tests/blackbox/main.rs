//! The black-box suite: the real binary, on every backend, in the sealed network.

#[path = "../rig/hosts.rs"]
mod hosts;
#[path = "../rig/mod.rs"]
mod rig;

mod config;
mod drafts;
mod files;
mod network;
mod sealed;
mod seatbelt;
mod confinement;
mod denials;
mod lifecycle;
mod limits;
mod manual;
mod named;
mod terminal;
mod verify;
