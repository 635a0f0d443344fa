//! The black-box suite: the real binary, on every backend, in the sealed network.
//!
//! macOS leaves out what needs the test hosts, the rig's terminal or Linux itself.

#[cfg(target_os = "linux")]
#[path = "../rig/hosts.rs"]
mod hosts;
#[path = "../rig/mod.rs"]
mod rig;

mod config;
#[cfg(target_os = "linux")]
mod confinement;
#[cfg(target_os = "linux")]
mod denials;
#[cfg(target_os = "linux")]
mod drafts;
mod files;
#[cfg(target_os = "linux")]
mod guards;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod libraries;
mod lifecycle;
mod limits;
#[cfg(target_os = "linux")]
mod manual;
#[cfg(target_os = "linux")]
mod named;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod odd_hosts;
#[cfg(target_os = "linux")]
mod sealed;
mod seatbelt;
#[cfg(target_os = "linux")]
mod terminal;
#[cfg(target_os = "linux")]
mod verify;
