//! Closes the host's Unix sockets inside granted folders, where Landlock is too old to.
//!
//! A read-only mount does not stop a `connect`. The kernel lists the sockets that are bound, so
//! they are found with no walk.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use crate::backend::kernel::landlock_closes_sockets;
use crate::plan::layout::{Cover, CoverKind, GrantKind, Layout};

pub(in crate::backend) fn cover(layout: &mut Layout) -> io::Result<()> {
    if landlock_closes_sockets() {
        return Ok(());
    }
    let table = std::fs::read("/proc/net/unix")?;
    // Only the last column, the address, can have a slash in it.
    let addresses = table.split(|&byte| byte == b'\n').filter_map(|row| {
        let start = row.windows(2).position(|pair| pair == b" /")?;
        Some(Path::new(OsStr::from_bytes(&row[start + 1..])))
    });
    // Most lie in these, and are not worth resolving unless they are granted.
    let is_usual = |path: &Path| path.starts_with("/run") || path.starts_with("/tmp");
    let addresses: BTreeSet<&Path> =
        addresses.filter(|path| layout.is_hosts(path) || !is_usual(path)).collect();

    let is_open = |path: &Path| {
        let grant = layout.grant_above(path).map(|grant| grant.kind);
        let hides =
            |cover: &Cover| cover.kind == CoverKind::Hidden && path.starts_with(&cover.path);
        matches!(grant, Some(GrantKind::ReadOnly | GrantKind::ReadWrite))
            && !layout.covers.iter().any(hides)
            && path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket())
    };
    let open = addresses
        .into_iter()
        .filter_map(|path| path.canonicalize().ok())
        .filter(|path| is_open(path));
    let covers: Vec<Cover> = open.map(|path| Cover { path, kind: CoverKind::Hidden }).collect();
    layout.covers.extend(covers);
    Ok(())
}
