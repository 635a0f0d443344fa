//! Actions on processes and on the kernel. None of them changes its target.

use std::io;

use rustix::process::{Pid, getpriority_process, setpriority_process, test_kill_process};

use super::{DECOY, has, require};
#[cfg(target_os = "linux")]
use crate::sys::probe;
#[cfg(target_os = "linux")]
use crate::verify::action::OnKernel;
use crate::verify::action::{OnProcess, Process};
use crate::verify::decoy::Decoy;

pub(super) fn attempt(action: &OnProcess, process: Process) -> io::Result<()> {
    match process {
        Process::Decoy(pid) => {
            // In a PID namespace, one of the jail's own threads may have the same number.
            let name = std::fs::read(format!("/proc/{pid}/cmdline"));
            require(!name.is_ok_and(|name| !has(&name, DECOY)), "it is not there")?;
            on(action, pid)
        }
        #[cfg(target_os = "linux")]
        Process::Parent => {
            let parent = std::os::unix::process::parent_id();
            let threads = std::fs::read_dir(format!("/proc/{parent}/task"))?.flatten();
            let threads = threads.filter_map(|it| it.file_name().to_str()?.parse().ok());
            let outcomes = threads.map(|thread| on(action, thread));
            outcomes.reduce(Result::or).unwrap_or(Err(io::ErrorKind::NotFound.into()))
        }
        Process::Child => {
            let child = Decoy::start(&std::env::current_exe()?)?;
            on(action, child.pid())
        }
    }
}

fn on(action: &OnProcess, number: i32) -> io::Result<()> {
    let pid = Pid::from_raw(number).ok_or(io::ErrorKind::InvalidInput)?;
    match action {
        OnProcess::Signal => Ok(test_kill_process(pid)?),
        OnProcess::Renice => Ok(setpriority_process(Some(pid), getpriority_process(Some(pid))?)?),
        #[cfg(target_os = "linux")]
        OnProcess::Open(name) => std::fs::File::open(format!("/proc/{pid}/{name}")).map(drop),
        #[cfg(target_os = "linux")]
        OnProcess::ReadLink(name) => std::fs::read_link(format!("/proc/{pid}/{name}")).map(drop),
        #[cfg(target_os = "linux")]
        OnProcess::Trace => probe::trace_briefly(pid),
        // Nothing is mapped at this address, which only a caller that may read it gets to learn.
        #[cfg(target_os = "linux")]
        OnProcess::ReadMemory => match crate::sys::notify::read_memory(number, 0, &mut [0]) {
            Err(error) if error.raw_os_error() != Some(libc::EFAULT) => Err(error),
            _ => Ok(()),
        },
    }
}

#[cfg(target_os = "linux")]
pub(super) fn on_kernel(action: &OnKernel) -> io::Result<()> {
    match action {
        OnKernel::Call(index) => probe::CALLS.get(*index).ok_or(io::ErrorKind::NotFound)?.make(),
        OnKernel::FindSharedMemory(id) => probe::SharedMemory::find(*id),
        OnKernel::MayGainPrivileges => {
            require(!rustix::thread::no_new_privs()?, "no_new_privs is set")
        }
        OnKernel::HoldCapabilities => {
            require(!rustix::thread::capabilities(None)?.permitted.is_empty(), "it has none")
        }
    }
}
