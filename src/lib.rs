//! Runs an AI agent's shells, REPLs and builds in a jail.

mod backend;
pub mod config;
pub mod draft;
pub mod egress;
pub mod environment;
mod error;
pub mod events;
mod jail;
pub mod plan;
pub mod policy;
mod process;
mod sys;
pub mod text;

pub use backend::Backend;
pub use error::Error;
pub use jail::{
    Cause, Child, Command, Description, Exit, Foreground, Jail, JailBuilder, Output, Pty, Stdio,
    asynchronous, named,
};
