//! The canary process. It also removes the canary files, so they go even if the harness is killed.

use std::ffi::OsStr;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Child;

use super::prober;

/// Only a file or folder with this in its name is ever removed.
pub(super) const MARK: &str = "vis-jail-verify";

/// Dropping it ends the process, and waits until the files are gone.
pub(super) struct Decoy(Child);

impl Decoy {
    pub(super) fn start(program: &Path) -> io::Result<Self> {
        let mut decoy = Self(prober::command(program, prober::DECOY).spawn()?);
        decoy.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_exact(&mut [0])?;
        Ok(decoy)
    }

    pub(super) fn pid(&self) -> i32 {
        self.0.id().cast_signed()
    }

    /// Takes on a file or folder that the harness has just made.
    pub(super) fn remove_later(&mut self, path: &Path) -> io::Result<()> {
        let list = self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        list.write_all(&[path.as_os_str().as_bytes(), b"\0"].concat())
    }
}

impl Drop for Decoy {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// The process itself. It lives until its stdin closes.
pub(super) fn run() -> io::Result<()> {
    // Out of the way of Ctrl-C.
    rustix::process::setsid()?;
    // Yama would refuse the controls. Without Yama this fails, and is not needed.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_ptracer(rustix::process::PTracer::Any);
    io::stdout().write_all(b"\n")?;
    let mut list = Vec::new();
    io::stdin().read_to_end(&mut list)?;
    // A path that was cut short would be another path.
    list.truncate(list.iter().rposition(|&byte| byte == 0).unwrap_or(0));
    for path in BufRead::split(&list[..], 0).flatten() {
        let path = Path::new(OsStr::from_bytes(&path));
        if path.file_name().is_some_and(|name| name.to_string_lossy().contains(MARK)) {
            let _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
        }
    }
    Ok(())
}
