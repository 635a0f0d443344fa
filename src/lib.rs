//! Runs an AI agent's shells, REPLs and builds in a jail.

pub mod config;
pub mod egress;
pub mod environment;
mod error;
pub mod events;
pub mod plan;
pub mod policy;
mod sys;
pub mod text;

pub use error::Error;
