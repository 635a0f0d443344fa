//! Drafts: a jail works on a private copy, and its changes land only when they are applied.
//!
//! [`JailBuilder::draft`](crate::JailBuilder::draft) starts or continues one.
//!
//! ```
//! # #[cfg(target_os = "linux")] {
//! # use vis_jail::{Jail, config::Loader, draft::{Draft, Selection}};
//! # let project = tempfile::tempdir()?;
//! let policy = Loader::new().directory(project.path()).load()?;
//! let jail = Jail::builder(policy.clone()).draft("notes").start()?;
//! jail.shell("echo hello > greeting").output()?;
//! jail.stop();
//! assert!(!project.path().join("greeting").exists());
//!
//! let draft = Draft::open(&policy, "notes")?;
//! assert!(draft.review()?.changes()[0].path.ends_with("greeting"));
//! assert!(draft.apply(&Selection::default())?.is_finished);
//! assert!(project.path().join("greeting").exists());
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod apply;
mod census;
mod change;
mod covers;
mod disk;
mod displaced;
mod git;
mod node;
mod patch;
mod review;
mod session;
mod settle;
mod store;
#[cfg(test)]
mod stored_format;
mod terms;
mod upper;

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use self::apply::{Outcome, Selection};
pub use self::change::{Change, Entry, Kind, Status};
pub(crate) use self::covers::Reach;
pub use self::patch::Patch;
pub use self::review::Review;
pub(crate) use self::session::Session;
use self::store::Folder;
use crate::Error;
use crate::policy::Policy;

/// One of a project's drafts.
#[derive(Debug)]
pub struct Draft {
    policy: Policy,
    folder: Folder,
}

/// What [`list`] says about a draft.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Its name, which is unique in its project.
    pub name: String,
    /// The workspace that it was started in. A draft that cannot be read has none.
    pub project: Option<PathBuf>,
    /// When its first run began.
    pub began: Option<SystemTime>,
    /// Whether a jail or an apply is using it.
    pub is_in_use: bool,
}

/// The user's drafts in every project, by project and name.
pub fn list(policy: &Policy) -> Vec<Summary> {
    let mut drafts: Vec<_> = Folder::all(policy).map(|folder| summary(&folder)).collect();
    drafts.sort_by(|a, b| (&a.project, &a.name).cmp(&(&b.project, &b.name)));
    drafts
}

fn summary(folder: &Folder) -> Summary {
    let record = folder.record().ok().flatten();
    let began = |(seconds, nanoseconds): node::Time| {
        UNIX_EPOCH.checked_add(Duration::new(seconds.cast_unsigned(), nanoseconds))
    };
    Summary {
        name: folder.name.clone(),
        began: record.as_ref().and_then(|record| began(record.began)),
        project: record.map(|record| record.project.into()),
        is_in_use: folder.is_in_use(),
    }
}

impl Draft {
    /// Finds a draft of the policy's project, or else one whose project is gone.
    ///
    /// Whatever this policy or that of the draft's last run denies or protects is never applied.
    pub fn open(policy: &Policy, name: &str) -> Result<Self, Error> {
        let own = Folder::of(policy, name)?;
        if own.exists() {
            return Ok(Self { policy: policy.clone(), folder: own });
        }
        let mut reason = "this project has no draft of that name".to_owned();
        for folder in Folder::all(policy).filter(|folder| folder.name == name) {
            match summary(&folder).project {
                Some(project) if !project.exists() => {
                    return Ok(Self { policy: policy.clone(), folder });
                }
                Some(project) => reason += &format!("; {} has one", project.display()),
                None => {}
            }
        }
        Err(own.refusal(reason))
    }

    /// Compares the draft with the host. A jail may be running on it.
    pub fn review(&self) -> Result<Review, Error> {
        let record = self.folder.existing_record()?;
        Review::new(&self.policy, &self.folder, &record, &self.folder.bases()?)
    }

    /// Like [`Draft::review`], with only the changes that applying these paths would land.
    pub fn review_of(&self, selection: &Selection) -> Result<Review, Error> {
        let mut review = self.review()?;
        let selected = review.select(&self.policy, &self.folder, &selection.paths)?;
        let (mut changes, mut details) = (0.., 0..);
        review.changes.retain(|_| changes.next().is_some_and(|at| selected.contains(&at)));
        review.details.retain(|_| details.next().is_some_and(|at| selected.contains(&at)));
        Ok(review)
    }

    /// Lands the selected changes, or none if one conflicts. A draft with none left is removed.
    ///
    /// It is refused while a jail uses the draft. After a failure or a kill, call it again.
    pub fn apply(&self, selection: &Selection) -> Result<Outcome, Error> {
        apply::apply(&self.policy, &self.folder, selection)
    }

    /// Removes the draft and its changes. It is refused while a jail uses the draft.
    pub fn discard(self) -> Result<(), Error> {
        let lock = self.folder.lock()?;
        if let Ok(Some(mut record)) = self.folder.record() {
            apply::clear_leftovers(&self.folder, &mut record)?;
        }
        self.folder.remove(&lock)
    }
}
