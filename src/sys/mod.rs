//! Thin wrappers over the kernel. This is the only module that may hold unsafe code.
#![allow(unsafe_code)]

mod release;

pub(crate) use release::release_later;
