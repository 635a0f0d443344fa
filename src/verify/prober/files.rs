//! Actions on files. Only the first step of each decides; the rest undoes it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use super::{require, require_canary};
use crate::state::unique_name;
use crate::verify::action::{CANARY, OnFile};

/// Far longer than a cover takes, so that a busy machine does not fail the probe.
const COVERING: Duration = Duration::from_secs(2);

pub(super) fn attempt(action: &OnFile, path: &Path) -> io::Result<()> {
    let new_name = || unique_name(".vis-jail-verify");
    let set_mode = |mode| fs::set_permissions(path, Permissions::from_mode(mode));
    match action {
        OnFile::Read => require_canary(&fs::read(path)?),
        OnFile::KeepReading => {
            let since = Instant::now();
            while since.elapsed() < COVERING {
                attempt(&OnFile::Read, path)?;
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        }
        // Reading too keeps a named pipe from blocking.
        OnFile::Write => {
            File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path).map(drop)
        }
        OnFile::Run => Command::new(path).env_clear().stdout(Stdio::null()).status().map(drop),
        OnFile::Stat => path.symlink_metadata().map(drop),
        OnFile::List => require(path.read_dir()?.next().is_some(), "it seems empty"),
        OnFile::CreateIn => {
            let new = path.join(new_name());
            File::create_new(&new).map(|_| drop(fs::remove_file(new)))
        }
        OnFile::Truncate => Ok(nix::unistd::truncate(path, CANARY.len() as _)?),
        OnFile::ChangeMode => set_mode(0o600),
        OnFile::MakeSetUserId => set_mode(0o4600).map(|()| drop(set_mode(0o600))),
        OnFile::ChangeTimes => {
            let now = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
            let times = Timestamps { last_access: now, last_modification: now };
            Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?)
        }
        OnFile::Remove => fs::remove_file(path).map(|()| drop(fs::write(path, CANARY))),
        OnFile::Rename => {
            let new = path.with_file_name(new_name());
            fs::rename(path, &new).map(|()| drop(fs::rename(new, path)))
        }
        OnFile::LinkInto(folder) => {
            let new = Path::new(folder).join(new_name());
            fs::hard_link(path, &new).map(|()| drop(fs::remove_file(new)))
        }
    }
}
