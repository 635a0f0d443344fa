//! Closing descriptors in the background.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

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
