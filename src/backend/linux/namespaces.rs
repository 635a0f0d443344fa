//! Starting an init in namespaces that vis-jail makes itself.

use std::io;
use std::path::Path;

use super::init::{self, Builder};
use crate::Error;
use crate::backend::init::{Init, Start};
use crate::backend::protocol::Answer;
use crate::error::Step;
use crate::process::channel::Channel;
use crate::sys::entry::forget_launcher;
use crate::sys::namespace::{Identity, fork_into_namespaces};
use crate::sys::process::exit_now;

pub(in crate::backend) const ROLE: &str = "namespaces";

const STEP: &str = "make a user namespace";

/// Starts the program again as the init. That is safe however many threads there are.
pub(in crate::backend) fn start(program: &Path) -> Result<Init, Error> {
    let identity = Identity::of_caller();
    let start = Start { identity: Some(&identity), ..Start::new(ROLE, program) };
    start.spawn().map(Init::apart).step(|| STEP)
}

/// Forks the init, which saves loading the program again. The caller has one thread, and has
/// read nothing but its arguments and environment, which the init erases.
pub(in crate::backend) fn fork() -> io::Result<Init> {
    let identity = Identity::of_caller();
    let (near, far) = Channel::pair()?;
    if let Some(pid) = fork_into_namespaces()? {
        return Init::new(pid, near, None).map(Init::apart);
    }
    drop(near);
    let far = far.into();
    let ready = forget_launcher(&far).and_then(|()| identity.assume());
    let ready = ready.and_then(|()| Ok(rustix::process::setsid()?)).step(|| STEP);
    let launcher = Channel::from(far);
    match ready {
        Ok(_) => init::run(Builder::Init, launcher),
        Err(error) => drop(launcher.send(&Answer::Err(error.into()))),
    }
    exit_now(0)
}
