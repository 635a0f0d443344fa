//! What a draft asks of a policy, and the part of a run's policy that still binds its apply.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::host::resolve;
use crate::policy::files::{Access, DraftMode, FilePolicy, PathPattern, Root};
use crate::policy::{Origin, Policy, Sourced};

const LAST_RUN: Origin = Origin::Flag("the policy of the draft's last run");

/// A run's flags and `--config` files are gone by the time of the apply, so this remembers them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Terms {
    /// Of every run so far, since the draft may hold changes to any of them.
    roots: Vec<(OsString, Access, DraftMode)>,
    deny_read: Vec<Vec<PathPattern>>,
    deny_write: Vec<Vec<PathPattern>>,
    deny_read_from: Vec<OsString>,
    config_files: Vec<OsString>,
}

impl Terms {
    pub(super) fn after_a_run_with(&self, files: &FilePolicy) -> Self {
        let earlier = self.roots.iter().filter(|(path, ..)| !names_root(files, path)).cloned();
        let now = files.roots.iter().map(|it| &it.value);
        let patterns = |lists: &[Vec<Sourced<PathPattern>>]| {
            lists.iter().map(|list| list.iter().map(|it| it.value.clone()).collect()).collect()
        };
        let granted = now.clone().map(|it| &it.path);
        let granted = granted.chain(files.workspace.as_ref().map(|it| &it.value.path));
        let is_granted = |path: &&PathBuf| granted.clone().any(|root| path.starts_with(root));
        let config_files = files.config_files.iter().filter(is_granted).map(Into::into).collect();
        Self {
            roots: earlier.chain(now.map(|it| ((&it.path).into(), it.access, it.draft))).collect(),
            deny_read: patterns(&files.deny_read),
            deny_write: patterns(&files.deny_write),
            deny_read_from: files.deny_read_from.iter().map(|it| (&it.value).into()).collect(),
            config_files,
        }
    }

    /// Restrictions add up. Where both name a root, today's policy says what it is.
    pub(super) fn add_to(&self, files: &mut FilePolicy) {
        let earlier = self.roots.iter().filter(|(path, ..)| !names_root(files, path));
        for (path, access, draft) in earlier.cloned().collect::<Vec<_>>() {
            let root = Root { path: path.into(), access, draft, ..Root::default() };
            files.roots.push(Sourced::new(root, LAST_RUN));
        }
        for (lists, earlier) in
            [(&mut files.deny_read, &self.deny_read), (&mut files.deny_write, &self.deny_write)]
        {
            for list in earlier {
                // With the same patterns as a launch, the scan can use that launch's index.
                if !lists.iter().any(|now| now.iter().map(|it| &it.value).eq(list)) {
                    lists.push(list.iter().map(|it| Sourced::new(it.clone(), LAST_RUN)).collect());
                }
            }
        }
        for path in &self.deny_read_from {
            if files.deny_read_from.iter().all(|it| it.value != *path) {
                files.deny_read_from.push(Sourced::new(path.into(), LAST_RUN));
            }
        }
        files.config_files.extend(self.config_files.iter().map(PathBuf::from));
    }
}

fn names_root(files: &FilePolicy, path: &OsString) -> bool {
    files.roots.iter().any(|root| root.value.path == *path)
}

/// Takes the `not-allowed` roots out of a policy, and denies them, since another grant may hold one.
pub(super) fn shut_out_roots(policy: &mut Policy) -> Result<(), Error> {
    let is_shut = |root: &Sourced<Root>| root.value.draft == DraftMode::NotAllowed;
    let shut: Vec<_> = policy.files.roots.extract_if(.., |root| is_shut(root)).collect();
    for Sourced { value: root, origin } in shut {
        let real = resolve::follow(&root.path).real;
        let others = policy.files.roots.iter().map(|it| resolve::follow(&it.value.path).real);
        let others: Vec<_> = others.chain(policy.workspace().map(Path::to_owned)).collect();
        if !others.iter().any(|other| other.starts_with(&real)) {
            let pattern = PathPattern::exactly(&real);
            policy.files.deny_read.push(vec![Sourced::new(pattern, origin)]);
        } else if let Some(around) = others.iter().find(|other| real.starts_with(other)) {
            return Err(Error::Unenforceable {
                what: format!(
                    "`draft: not-allowed` on {} ({origin}), which {} also grants",
                    root.path.display(),
                    around.display()
                ),
                fix: "give that root another `draft` value, or leave the other grant out".into(),
            });
        }
    }
    Ok(())
}
