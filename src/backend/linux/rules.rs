//! The Landlock ruleset: the layout once more, by inode, should a mount ever be got around.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope, make_bitflags,
};
use rustix::fs::OFlags;

use super::mounts::{locate, locate_at};
use super::movable::Movable;
use crate::Error;
use crate::error::Step;
use crate::layer::Layer;
use crate::plan::layout::{GrantKind, Layout};
use crate::sys::files::type_of;

/// Before this version, Landlock forbids every move between folders.
const OLDEST: i32 = 2;
/// The newest version whose rights have been thought through here.
const NEWEST: i32 = 9;

pub(super) const READ: BitFlags<AccessFs> =
    make_bitflags!(AccessFs::{Execute | ReadFile | ReadDir});
pub(super) const CHANGE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{WriteFile | Truncate});
pub(super) const WRITE: BitFlags<AccessFs> = READ.union_c(CHANGE).union_c(make_bitflags!(
    AccessFs::{RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym | Refer}
));
pub(super) const DEVICE: BitFlags<AccessFs> =
    CHANGE.union_c(make_bitflags!(AccessFs::{ReadFile | ReadDir | IoctlDev}));

pub(super) struct Rules {
    ruleset: RulesetCreated,
    version: ABI,
}

impl Rules {
    /// Denies everything that this kernel can deny about files, signals and Unix sockets.
    pub(super) fn new() -> Result<Self, Error> {
        let version = crate::sys::confine::landlock_version().unwrap_or(0);
        if version < OLDEST {
            return Err(Error::Unenforceable {
                what: "file rules: this kernel offers no Landlock, or only its first version"
                    .into(),
                fix: "use Linux 5.19 or later, with `landlock` in the `lsm=` boot option".into(),
            });
        }
        let version = ABI::from(version.min(NEWEST));
        let create = || {
            let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
            let ruleset = ruleset.handle_access(AccessFs::from_all(version))?;
            let scopes = Scope::from_all(version);
            if scopes.is_empty() { ruleset } else { ruleset.scope(scopes)? }.create()
        };
        let ruleset = create().map_err(io::Error::other).step(|| "make a Landlock ruleset")?;
        Ok(Self { ruleset, version })
    }

    /// The rules for what every jail has, in a tree that may not be the root yet.
    pub(super) fn for_system(tree: Option<&OwnedFd>) -> Result<Self, Error> {
        let mut rules = Self::new()?;
        for (path, rights) in [
            ("/", AccessFs::ReadDir.into()),
            ("/proc", READ | CHANGE),
            ("/dev", DEVICE),
            // As a stream it lies in the host's `/dev`, and any command may be given it.
            ("/dev/null", DEVICE),
            ("/dev/shm", WRITE),
        ] {
            let found = tree.map(|tree| locate_at(tree, Path::new(&path[1..])));
            rules.allow_found(
                path.as_ref(),
                found.unwrap_or_else(|| locate(path.as_ref())),
                rights,
            )?;
        }
        Ok(rules)
    }

    /// Allows the grants of a layout that is mounted at `/`.
    pub(super) fn allow_grants(&mut self, layout: &Layout, movable: &Movable) -> Result<(), Error> {
        layout.grants.iter().try_for_each(|grant| {
            self.allow_found(&grant.target, movable.locate(&grant.target), rights_of(grant.kind))
        })
    }

    pub(super) fn allow_generated(&mut self, layout: &Layout) -> Result<(), Error> {
        let is_readable = |folder: &Path| {
            layout.grant_above(folder).is_some_and(|it| rights_of(it.kind).contains(READ))
        };
        let mut apart =
            layout.generated.iter().filter(|it| !it.path.parent().is_some_and(is_readable));
        apart.try_for_each(|file| self.allow(&file.path, READ))
    }

    pub(super) fn allow(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> Result<(), Error> {
        self.allow_found(path, locate(path), rights)
    }

    fn allow_found(
        &mut self,
        path: &Path,
        found: rustix::io::Result<OwnedFd>,
        rights: BitFlags<AccessFs>,
    ) -> Result<(), Error> {
        let allowed = found.map_err(io::Error::from).and_then(|file| self.allow_file(file, rights));
        allowed.step(|| format!("add a Landlock rule for {}", path.display()))
    }

    /// Lets `/dev/stdout` and the like be opened again, for what they are open for already.
    pub(super) fn allow_streams(&mut self, streams: &[OwnedFd]) -> Result<(), Error> {
        let allowed = streams.iter().try_for_each(|stream| {
            let rights = match rustix::fs::fcntl_getfl(stream)? & OFlags::RWMODE {
                OFlags::RDONLY => AccessFs::ReadFile.into(),
                OFlags::WRONLY => CHANGE,
                _ => CHANGE | AccessFs::ReadFile,
            };
            // Landlock takes no rule for a memory file, and needs none.
            let _ = self.allow_file(stream, rights);
            io::Result::Ok(())
        });
        allowed.step(|| "look at the standard streams")
    }

    pub(super) fn allow_file(
        &mut self,
        file: impl AsFd,
        rights: BitFlags<AccessFs>,
    ) -> io::Result<()> {
        let possible = match type_of(&file)?.is_dir() {
            true => AccessFs::from_all(self.version),
            false => AccessFs::from_file(self.version),
        };
        let rights = rights & possible;
        if !rights.is_empty() {
            (&mut self.ruleset)
                .add_rule(PathBeneath::new(file, rights))
                .map_err(io::Error::other)?;
        }
        Ok(())
    }

    /// Binds this thread, and everything that it starts.
    pub(super) fn enforce(self) -> Result<(), Error> {
        if Layer::Landlock.is_missing() {
            return Ok(());
        }
        let enforced =
            self.ruleset.restrict_self().map_err(io::Error::other).and_then(|status| match status
                .ruleset
            {
                RulesetStatus::FullyEnforced => Ok(()),
                _ => Err(io::Error::other("the kernel enforced only part of it")),
            });
        enforced.step(|| "apply the Landlock ruleset")
    }
}

/// No folder comes with the right to reach the host's sockets. The jail's own need no right.
pub(super) fn rights_of(kind: GrantKind) -> BitFlags<AccessFs> {
    match kind {
        GrantKind::ReadOnly => READ,
        GrantKind::ReadWrite | GrantKind::Private => WRITE,
        GrantKind::Device => DEVICE,
        GrantKind::Socket => AccessFs::ResolveUnix.into(),
    }
}
