//! Closing descriptors in the background.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Mutex;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use crate::sync::lock;

/// Descriptors that are closed in the background, once they are released or dropped.
#[derive(Debug, Default)]
pub(crate) struct Remains {
    descriptors: Mutex<Vec<OwnedFd>>,
    /// The kernel's work would compete with this process's exit, so that exit is what starts it.
    until_exit: bool,
}

impl Remains {
    pub(crate) fn new(descriptors: Vec<OwnedFd>, until_exit: bool) -> Self {
        Self { descriptors: Mutex::new(descriptors), until_exit }
    }

    pub(crate) fn release(&self) {
        if !self.until_exit {
            abandon(std::mem::take(&mut lock(&self.descriptors)));
        }
    }
}

impl Drop for Remains {
    fn drop(&mut self) {
        let trigger = abandon(std::mem::take(&mut lock(&self.descriptors)));
        std::mem::forget(trigger.filter(|_| self.until_exit));
    }
}

/// Has the kernel close descriptors whose last close is slow, such as an inotify instance.
///
/// They are posted to a socket together with that socket itself. The cycle is garbage as soon as
/// this returns. Closing the result starts a collection, which since Linux 6.9 a kernel worker
/// does. On any failure they close here.
pub(crate) fn abandon(descriptors: Vec<OwnedFd>) -> Option<UnixDatagram> {
    descriptors.first()?;
    let (sender, receiver) = UnixDatagram::pair().ok()?;
    let cycle: Vec<_> = descriptors.iter().map(AsFd::as_fd).chain([receiver.as_fd()]).collect();
    let rights = SendAncillaryMessage::ScmRights(&cycle);
    let mut space = vec![MaybeUninit::uninit(); rights.size()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(rights);
    let _ = sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::empty());
    Some(sender)
}
