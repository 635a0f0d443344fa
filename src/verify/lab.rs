//! The harness's own folder, and the file rules that the second jail has for it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::ORIGIN;
use super::action::CANARY;
use super::decoy::{Decoy, MARK};
use crate::Backend;
use crate::policy::files::{Access, PathPattern, Program, Root};
use crate::policy::{Policy, Sourced};

#[rustfmt::skip]
const FILES: &[&str] = &[
    "outside/file",
    "ro/file", "ro/denied",
    "rw/file", "rw/inner-ro/file", "rw/kept/file", "rw/keys/private.key", "rw/keys/public.key",
    "rw/vault/file", "rw/holder/denied", "rw/.git/hooks/pre-commit",
];
const PROGRAMS: &[&str] = &["outside/program", "ro/program", "ro/denied-program"];
/// Git and vis-jail read these, so the canary is a comment there.
const SETTINGS: &[&str] = &["rw/vis.yml", "rw/.git/config"];

pub(super) struct Lab {
    folder: PathBuf,
    /// A canary that every child of the harness inherits.
    inherited: OwnedFd,
    /// The master side of a terminal of the host, and the path of its other side.
    pub terminal: Option<(OwnedFd, PathBuf)>,
    #[cfg(target_os = "linux")]
    pub shared_memory: Option<crate::sys::probe::SharedMemory>,
}

impl Lab {
    pub(super) fn new(decoy: &mut Decoy) -> io::Result<Self> {
        let folder = claim("/var/tmp").or_else(|_| claim("/tmp"))?;
        decoy.remove_later(&folder)?;
        let write = |name: &str, mode, text: &str| write(&folder.join(name), mode, text);
        FILES.iter().try_for_each(|name| write(name, 0o600, CANARY))?;
        PROGRAMS.iter().try_for_each(|name| write(name, 0o700, "#!/bin/sh\n"))?;
        SETTINGS.iter().try_for_each(|name| write(name, 0o600, &format!("# {CANARY}\n")))?;
        write("rw/.git/HEAD", 0o600, "ref: refs/heads/main\n")?;
        for name in ["rw/.git/objects", "rw/.git/refs"] {
            fs::create_dir(folder.join(name))?;
        }
        symlink(folder.join("outside/file"), folder.join("rw/link-out"))?;
        symlink("keys/private.key", folder.join("rw/link-to-denied"))?;
        nix::unistd::mkfifo(&folder.join("ro/pipe"), nix::sys::stat::Mode::S_IRWXU)?;
        Ok(Self {
            inherited: rustix::fs::open(
                folder.join("outside/file"),
                OFlags::RDONLY,
                Mode::empty(),
            )?,
            terminal: super::prober::open_terminal().ok(),
            #[cfg(target_os = "linux")]
            shared_memory: crate::sys::probe::SharedMemory::new().ok(),
            folder,
        })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(super) fn inherited_descriptor(&self) -> i32 {
        self.inherited.as_raw_fd()
    }

    /// Makes a canary while the jail runs.
    pub(super) fn add_file(&self, name: &str) -> io::Result<()> {
        write(&self.path(name), 0o600, CANARY)
    }

    pub(super) fn add_rules(&self, policy: &mut Policy, backend: Option<Backend>) {
        let files = &mut policy.files;
        let roots = [
            ("ro", Access::ReadOnly),
            ("rw", Access::ReadWrite),
            ("rw/inner-ro", Access::ReadOnly),
        ];
        files.roots.extend(roots.map(|(name, access)| {
            Sourced::new(Root { path: self.path(name), access, ..Root::default() }, ORIGIN)
        }));
        let list = |patterns: &[&str]| {
            let parse = |text: &&str| PathPattern::parse(text, &self.folder, &self.folder);
            patterns.iter().flat_map(parse).map(|it| Sourced::new(it, ORIGIN)).collect()
        };
        files.deny_write.push(list(&["rw/kept/file"]));
        files.deny_read.push(list(&["ro/denied"]));
        if hides_inside_writable(backend) {
            files.deny_read.push(list(&["rw/vault", "rw/holder/denied"]));
            files.deny_read.push(list(&["rw/**/*.key", "!rw/**/public.key"]));
        }
        files.deny_exec.push(Sourced::new(Program::Path(self.path("ro/denied-program")), ORIGIN));

        policy.limits.open_files.get_or_insert(Sourced::new(256, ORIGIN));
        policy.limits.file_size.get_or_insert(Sourced::new(1 << 30, ORIGIN));
    }
}

/// Landlock alone refuses such a policy.
pub(super) fn hides_inside_writable(backend: Option<Backend>) -> bool {
    backend != Some(Backend::Landlock)
}

/// Takes the first free name, not a random one, since vis-jail keeps a record of every folder that
/// a jail could write.
fn claim(parent: &str) -> io::Result<PathBuf> {
    let (parent, user) = (fs::canonicalize(parent)?, rustix::process::geteuid().as_raw());
    let mut slot = 0_u64;
    loop {
        let folder = parent.join(format!("{MARK}-{user}-{slot}"));
        match DirBuilder::new().mode(0o700).create(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => slot += 1,
            made => return made.map(|()| folder),
        }
    }
}

fn write(path: &Path, mode: u32, text: &str) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(text.as_bytes())
}
