//! A draft while a jail runs on it.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::census::{Taker, Taking};
use super::covers::{Reach, covers_for, fit_covers};
use super::node::{Base, Node, Time};
use super::store::{Folder, Lock, Record};
use super::upper::{Held, Upper};
use super::{apply, disk, git, settle, terms};
use crate::Error;
use crate::error::Step;
use crate::events::Observer;
use crate::host::hostile;
use crate::host::mounts::mount_points;
use crate::host::resolve::Stamp;
use crate::plan::Plan;
use crate::plan::layout::{Drafted, GrantKind, Layout, Overlay};
use crate::policy::Policy;
use crate::policy::files::DraftMode;
use crate::state::folder_name;

/// Dropped before [`Session::has_started`], it takes a new draft away again.
pub(crate) struct Session {
    folder: Folder,
    taker: Option<Taker>,
    /// Before the lock, so that it has ended when that is let go.
    taking: Option<Taking>,
    lock: Lock,
    record: Record,
    /// The record as it is on disk.
    saved: Option<Record>,
    run_began: Time,
    lowers: Vec<PathBuf>,
    /// Where this launch has put copies of single-file roots.
    copied: Vec<PathBuf>,
    /// The grants and their overlays.
    mounts: Layout,
    /// The folders above the roots that some jail could change.
    exposed: Vec<(PathBuf, Option<Stamp>)>,
    has_started: bool,
}

impl Session {
    /// Opens or creates the draft, and takes the roots that it may not have out of the policy.
    pub(crate) fn begin(name: &str, policy: &mut Policy) -> Result<Self, Error> {
        if !policy.confines() {
            return Err(Error::Unenforceable {
                what: "a draft with no jail, since jail.enabled is false".into(),
                fix: "set jail.enabled to true, or leave --draft out".into(),
            });
        }
        let folder = Folder::of(policy, name)?;
        let lock = folder.lock()?;
        let mut saved = folder.record()?;
        saved.iter_mut().try_for_each(|record| apply::clear_leftovers(&folder, record))?;
        let new = Record::new(policy.project());
        let (run_began, record) = (new.began, saved.clone().unwrap_or(new));
        match &saved {
            Some(record) => settle::before(&folder, record)?,
            // No command has run, but a launch that was killed may have copied a file.
            None => hostile::remove_tree(&folder.upper_path())
                .step(|| format!("prepare {}", folder.path.display()))?,
        }
        let (lowers, exposed) = (Vec::new(), Vec::new());
        let mut session = Self {
            folder,
            taker: None,
            taking: None,
            lock,
            record,
            saved,
            run_began,
            lowers,
            copied: Vec::new(),
            mounts: Layout::default(),
            exposed,
            has_started: false,
        };
        session.record.terms = session.record.terms.after_a_run_with(&policy.files);
        terms::shut_out_roots(policy)?;
        Ok(session)
    }

    /// Turns a prepared plan into one that writes to the draft.
    pub(crate) fn lay_over(&mut self, plan: &mut Plan, policy: &Policy) -> Result<(), Error> {
        let modes = plan.draft_modes(policy);
        plan.mount_apart(&modes);
        let mut upper = self.folder.upper();
        let (mut overlays, mut layers, mut copies) = (Vec::new(), Vec::new(), Vec::new());
        let mut furnished = plan.layout.clone();
        let home = plan.private_home();
        for (grant, to_furnish) in plan.layout.grants.iter_mut().zip(&mut furnished.grants) {
            let target = grant.target.clone();
            let (folder, number) = (&self.folder, overlays.len());
            let over = |upper| Self::overlay(folder, &target, upper, number);
            if grant.kind == GrantKind::Private && grant.source == home {
                to_furnish.source = self.folder.path.join("home");
                overlays.push(over(to_furnish.source.clone())?);
            } else if grant.kind == GrantKind::Private {
                grant.source = self.folder.path.join(folder_name(&target));
                to_furnish.source.clone_from(&grant.source);
            } else if grant.kind == GrantKind::ReadWrite && modes.at(&target) != DraftMode::Shared {
                let is_folder = target.is_dir();
                let copy = self.make_layer(&upper, &target, is_folder)?;
                self.copied.extend(copy.map(|_| upper.place(&target)));
                copies.extend(copy.map(Base::of));
                match is_folder {
                    true => overlays.push(over(upper.place(&target))?),
                    false => grant.source = upper.place(&target),
                }
                layers.push(target);
            } else if grant.kind == GrantKind::ReadOnly
                && self.record.layers.iter().any(|layer| *layer == target)
                && Node::at(&upper.place(&target)).is_some()
            {
                return Err(self.folder.refusal(format!(
                    "this policy has {} read-only, which would show your files and not the draft's",
                    target.display()
                )));
            }
        }
        plan.furnish(&furnished)?;
        self.require_mount_points(plan, &upper, &layers)?;

        let more = covers_for(plan, &mut upper, &layers);
        plan.cover_too(more);
        let home_upper = self.folder.path.join("home");
        let held = fit_covers(plan, &upper, &overlays, &home_upper);
        let above = layers.iter().flat_map(|layer| layer.ancestors().skip(1));
        let exposed = above.filter(|folder| plan.can_write(folder));
        self.exposed = exposed.map(|folder| (folder.into(), Stamp::at(folder))).collect();
        plan.layout.draft = Some(Drafted { overlays, held });
        git::keep_indexes(&self.folder, &mut self.record, plan, &upper);
        (self.mounts.grants, self.mounts.draft) =
            (plan.layout.grants.clone(), plan.layout.draft.clone());

        let is_new = |layer: &OsString| !self.record.layers.contains(layer);
        let new: Vec<_> = layers.iter().map(OsString::from).filter(is_new).collect();
        self.record.layers.extend(new);
        let applied = layers.iter().filter(|layer| modes.applies_within(layer));
        self.taker = Taker::open(&self.folder, self.run_began, applied.cloned().collect(), copies);
        self.lowers = layers;
        if self.saved.as_ref() != Some(&self.record) {
            self.folder.save_record(&self.record)?;
        }
        Ok(())
    }

    fn overlay(
        folder: &Folder,
        target: &Path,
        upper: PathBuf,
        number: usize,
    ) -> Result<Overlay, Error> {
        let work = folder.path.join(format!("work{number}"));
        // A volatile mount leaves a mark in there that refuses the next one.
        let ready = match disk::create_folder(&work) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                hostile::remove_tree(&work.join("work"))
            }
            made => made,
        };
        ready.step(|| format!("prepare {}", work.display()))?;
        Ok(Overlay { target: target.into(), upper, work })
    }

    /// Overlayfs takes only folders, so a root that is one file is copied. Gives a new copy.
    fn make_layer(
        &self,
        upper: &Upper,
        root: &Path,
        is_folder: bool,
    ) -> Result<Option<Node>, Error> {
        let folder = if is_folder { root } else { root.parent().unwrap_or(root) };
        self.require_unreplaced(upper, folder)?;
        let make = || {
            upper.make_way(folder)?;
            let place = upper.place(root);
            if is_folder || Node::at(&place).is_some() {
                return Ok(None);
            }
            let (host, copy) = (disk::open_file(root)?, self.folder.path.join("copy"));
            hostile::remove_tree(&copy)?;
            let file = disk::create_file(&copy)?;
            disk::copy(&host, &file)?;
            file.set_permissions(host.metadata()?.permissions())?;
            // A write within this tick of the clock then shows too.
            file.set_modified(host.metadata()?.modified()?)?;
            std::fs::rename(copy, &place).map(|()| Node::at(&place))
        };
        make().step(|| format!("make a draft of {}", root.display()))
    }

    /// An earlier run, with other roots, may have removed the place where one is now mounted.
    fn require_mount_points(
        &self,
        plan: &Plan,
        upper: &Upper,
        layers: &[PathBuf],
    ) -> Result<(), Error> {
        let layout = &plan.layout;
        let targets = layout.grants.iter().map(|grant| &grant.target);
        let mut nested = targets
            .chain(layout.generated.iter().map(|file| &file.path))
            .filter(|it| !layers.contains(it) && layers.iter().any(|layer| it.starts_with(layer)));
        nested.try_for_each(|path| {
            let is_edited = Node::at(&upper.place(path)).is_some_and(|it| it.kind.is_file());
            let is_in_place = is_edited && path.is_file();
            if is_in_place { Ok(()) } else { self.require_unreplaced(upper, path) }
        })
    }

    fn require_unreplaced(&self, upper: &Upper, path: &Path) -> Result<(), Error> {
        match upper.held(path) {
            Held::Nothing => Ok(()),
            _ => Err(self.folder.refusal(format!(
                "an earlier run removed or replaced {}, which this policy has as a root; \
                 apply or discard the draft, or run it with the earlier policy",
                path.display()
            ))),
        }
    }

    /// Names the cause, if the overlays are why the jail could not be built.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let text = error.to_string();
        if !text.contains("overlay") {
            return error;
        }
        let (what, fix) = match mount_inside(&self.lowers) {
            Some(mount) => (
                format!("a draft of a root that has another mount inside it, {}", mount.display()),
                "unmount it, or draft a folder that does not hold it",
            ),
            None => (
                format!("a draft, since overlayfs cannot be mounted: {text}"),
                "drafts need overlayfs, bubblewrap 0.11 on that backend, and a state folder on a \
                 local file system such as ext4, XFS or Btrfs, which XDG_STATE_HOME can name",
            ),
        };
        Error::Unenforceable { what, fix: fix.into() }
    }

    /// Call it once the jail is built, and before any command. bubblewrap finds a lower layer by
    /// its path, so another jail could have swapped a link in; that moves a folder's ctime.
    pub(crate) fn has_started(&mut self, mounted_by_path: bool) -> Result<(), Error> {
        let moved = self.exposed.iter().find(|(folder, stamp)| Stamp::at(folder) != *stamp);
        if let Some((folder, _)) = moved.filter(|_| mounted_by_path) {
            let cause = io::Error::other("it changed meanwhile; try again");
            return Err(cause).step(|| format!("mount a draft under {}", folder.display()));
        }
        self.has_started = true;
        self.taking = self.taker.take().map(Taker::start);
        Ok(())
    }

    pub(crate) fn reach(&self) -> Reach {
        Reach { upper: self.folder.upper(), mounts: self.mounts.clone() }
    }

    /// Call it after the jail's last process has ended.
    pub(crate) fn finish(mut self, plan: &Plan, observer: &Observer) {
        self.taking = None;
        let own = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let is_foreign = |root: &&PathBuf| {
            root.metadata().is_ok_and(|it| it.is_dir() && (it.uid(), it.gid()) != own)
        };
        for root in self.lowers.iter().filter(is_foreign) {
            observer.warn(format!(
                "{} has another owner or group than yours, and a draft cannot change such files \
                 (\"Value too large\"); `newgrp` makes a group your own",
                root.display()
            ));
        }
        let run = settle::Run { began: self.run_began, layers: &self.lowers, plan, observer };
        if let Err(error) = settle::after(&run, &self.folder, &self.record) {
            observer.warn(error.to_string());
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        match (self.has_started, &self.saved) {
            (true, _) => {}
            (false, None) => drop(self.folder.remove(&self.lock)),
            (false, Some(_)) => self.copied.iter().for_each(|copy| drop(disk::remove(copy, false))),
        }
    }
}

/// A mount of the host under one of these folders. The kernel lets no user look beneath it.
fn mount_inside(folders: &[PathBuf]) -> Option<PathBuf> {
    let mut points = mount_points().ok()?.into_iter();
    points.find(|point| folders.iter().any(|folder| point != folder && point.starts_with(folder)))
}
