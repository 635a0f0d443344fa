//! What a jail needs besides when root starts it. Its commands have no capabilities, but they
//! still own whatever root owns, and the kernel guards much of `/proc` by ownership alone.

use std::io;
use std::os::unix::fs::PermissionsExt;

use crate::plan::layout::{Cover, CoverKind, DEVICES};

pub(super) fn is_caller() -> bool {
    rustix::process::geteuid().is_root()
}

/// Leaves root, in `/proc` and `/dev`, with what any user has.
pub(super) fn covers() -> io::Result<Vec<Cover>> {
    let mut covers: Vec<Cover> =
        DEVICES.map(|path| Cover { path: path.into(), kind: CoverKind::ReadOnly }).into();
    for entry in std::fs::read_dir("/proc")? {
        let entry = entry?;
        let is_process = entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        if !is_process && !entry.file_type()?.is_symlink() {
            let is_public = entry.metadata()?.permissions().mode() & 0o004 != 0;
            let kind = if is_public { CoverKind::ReadOnly } else { CoverKind::Hidden };
            covers.push(Cover { path: entry.path(), kind });
        }
    }
    covers.push(Cover { path: "/proc/tty/driver".into(), kind: CoverKind::Hidden });
    Ok(covers)
}
