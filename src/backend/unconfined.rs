//! The init of a policy that says `enabled: false`. It only starts commands, and ends them.

use super::protocol::{Answer, Setup};
use crate::process::channel::Channel;
use crate::process::supervisor::Supervisor;
use crate::process::tree;

pub(super) const ROLE: &str = "unconfined";

pub(super) fn run_init(launcher: &Channel) -> std::io::Result<()> {
    let (setup, mut descriptors) = launcher.receive_with::<Setup>()?;
    descriptors.truncate(1);
    let [commands] = crate::process::channel::exactly(descriptors)?;
    tree::adopt_orphans()?;
    let supervisor = Supervisor::new(&setup.limits)?;
    launcher.send(&Answer::Ok(()))?;
    let served = supervisor.serve(commands.into());
    tree::end_all();
    served
}
