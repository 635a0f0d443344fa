//! Thin wrappers over the kernel. This is the only module that may hold unsafe code.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
pub(crate) mod notify;
mod release;

pub(crate) use release::release_later;
