//! The Linux backends, and the layers that they share.

pub(super) mod bwrap;
mod covers;
mod filter;
pub(super) mod host_sockets;
pub(super) mod init;
pub(super) mod landlock;
mod mounts;
mod movable;
pub(super) mod namespaces;
mod network;
mod overlay;
mod placement;
mod root;
mod rules;
mod superuser;
mod system_calls;
mod upkeep;
