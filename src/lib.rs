//! Runs an AI agent's shells, REPLs and builds in a jail.
//!
//! A [`config::Loader`] gives a [`policy::Policy`], a [`Jail`] enforces it, and a [`Command`] runs
//! in that. [`events`] say what happened, and [`egress::Hooks`] take part in network decisions.
//!
//! ```
//! use vis_jail::{Jail, config::Loader};
//!
//! # let project = tempfile::tempdir()?;
//! let policy = Loader::new().directory(project.path()).allow_domain("pypi.org").load()?;
//! let jail = Jail::new(policy)?;
//! let output = jail.command("echo").arg("hello").output()?;
//! assert_eq!(output.stdout, b"hello\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! There is nothing to call in `main`, and any thread may start jails and commands. A jail's init
//! is this process's own program, started again and taken over before `main`. If this library is
//! part of a shared library, see [`JailBuilder::init_program`].

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "the lints for Linux find it"))]

#[cfg_attr(not(target_os = "linux"), allow(unused_variables, unused_mut))]
mod backend;
pub mod config;
pub mod draft;
pub mod egress;
pub mod environment;
mod error;
pub mod events;
#[cfg(fuzzing)]
pub mod fuzzing;
mod host;
mod jail;
mod layer;
pub mod plan;
pub mod policy;
mod process;
mod role;
mod state;
mod sync;
mod sys;
pub mod text;
pub mod verify;

pub use backend::Backend;
pub use error::Error;
pub use jail::{
    Cause, Child, Command, Description, Exit, Foreground, Jail, JailBuilder, Output, Pty, Stdio,
    asynchronous, named,
};

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Manual;
