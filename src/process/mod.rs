//! Commands as processes: starting them, their terminals and signals, and their limits.

pub(crate) mod channel;
pub(crate) mod console;
pub(crate) mod front;
mod launch;
pub(crate) mod limits;
pub(crate) mod protocol;
pub(crate) mod relay;
pub(crate) mod supervisor;
#[cfg(target_os = "linux")]
pub(crate) mod trace;
pub(crate) mod tree;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Waits until a source has something to read or has closed, and says which. All are `false` if
/// the deadline or a signal came first.
pub(crate) fn readable(
    sources: &[Option<BorrowedFd<'_>>],
    deadline: Option<Instant>,
) -> io::Result<Vec<bool>> {
    let mut polled: Vec<_> =
        sources.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let timeout = left.and_then(|left| Timespec::try_from(left).ok());
    match rustix::event::poll(&mut polled, timeout.as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => {}
        Err(errno) => return Err(errno.into()),
    }
    let mut ready = polled.iter().map(|fd| !fd.revents().is_empty());
    Ok(sources.iter().map(|source| source.is_some() && ready.next() == Some(true)).collect())
}

/// Lets this process have as many descriptors as it may. Gives the limit that it first had.
pub(crate) fn raise_open_files_limit() -> Option<u64> {
    /// For all of the proxy's connections, at two descriptors each, with room to spare.
    const ENOUGH: u64 = 1 << 16;
    static USUAL: OnceLock<Option<u64>> = OnceLock::new();
    *USUAL.get_or_init(|| {
        let limit = getrlimit(Resource::Nofile);
        let raise_to = |current| setrlimit(Resource::Nofile, Rlimit { current, ..limit });
        // macOS may refuse a soft limit as high as its hard one, which is unlimited.
        if raise_to(limit.maximum).is_err() && limit.current.is_some_and(|now| now < ENOUGH) {
            let _ = raise_to(Some(ENOUGH));
        }
        limit.current
    })
}
