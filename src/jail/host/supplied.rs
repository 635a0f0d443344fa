//! Finds the place in a layout for each file that vis-jail supplies.

use std::path::PathBuf;

use crate::host::resolve::{MOST_LINKS, follow_parent, tidy};
use crate::plan::layout::{GeneratedFile, Layout};

pub(super) fn add_files(mut layout: Layout, files: Vec<GeneratedFile>) -> Layout {
    for GeneratedFile { path: usual, content } in files {
        let Some(path) = place(&layout, usual.clone()) else { continue };
        if layout.generated.iter().all(|file| file.path != path) {
            if path != usual && usual.is_symlink() && follow_parent(&usual) == usual {
                layout.over_links.push(GeneratedFile { path: usual, content: content.clone() });
            }
            layout.generated.push(GeneratedFile { path, content });
        }
    }
    layout
}

/// Where the jail ends up when it opens `path`: `/etc/resolv.conf` is often a link into `/run`.
/// A file that a folder of the host lacks has no place, since nothing is ever made there.
fn place(layout: &Layout, mut path: PathBuf) -> Option<PathBuf> {
    for _ in 0..MOST_LINKS {
        if !layout.is_hosts(&path) {
            return Some(path);
        }
        let folder = path.parent()?.canonicalize().ok()?;
        path = folder.join(path.file_name()?);
        match path.read_link() {
            Ok(target) => path = tidy(folder.join(target)),
            Err(_) => return (!layout.is_hosts(&path) || path.is_file()).then_some(path),
        }
    }
    None
}
