//! A policy resolved against this host: real paths, matches and toolchains.

pub(crate) mod layout;
