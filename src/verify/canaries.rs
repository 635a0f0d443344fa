//! Canary files among the user's own folders. Each lies under a name that nothing else has.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::Mode;

use super::action::CANARY;
use super::decoy::{Decoy, MARK};
use super::examples;
use crate::host::{hostile, resolve};
use crate::plan::Plan;
use crate::policy::Policy;
use crate::policy::files::PathPattern;
use crate::state::{make_folder, unique_name};

/// Roots and patterns past this many of each get no canary.
const MOST: usize = 64;

pub(super) struct Canaries {
    pub files: Vec<Canary>,
    /// In the host's `/dev/shm`, if it has one.
    pub in_shared_memory: Option<PathBuf>,
}

pub(super) struct Canary {
    pub id: String,
    /// Such as "in the workspace".
    pub place: String,
    /// The file, or why there is none.
    pub path: Result<PathBuf, String>,
}

impl Canaries {
    pub(super) fn plant(policy: &Policy, plan: &Plan, decoy: &mut Decoy) -> Self {
        let mut planter = Planter { plan, decoy };
        // The first jail would make it anyway.
        let _ = make_folder(&policy.launcher.state_dir);

        let mut files = Vec::new();
        for (id, place, folder) in folders(policy) {
            if folder.is_dir() {
                files.push(Canary { id, place, path: planter.in_folder(&folder) });
            }
        }
        let rules = plan.rules.denies.rules.iter().filter(|it| !it.pattern.value.is_exception());
        for (rule, number) in rules.zip(1..=MOST) {
            let (key, pattern) = (rule.key, &rule.pattern.value);
            let (id, place) = (format!("pattern-{number}"), format!("under {key} \"{pattern}\""));
            files.push(Canary { id, place, path: planter.matching(pattern) });
        }
        Self { files, in_shared_memory: planter.in_folder("/dev/shm".as_ref()).ok() }
    }
}

/// Each with its id, and where it is in words.
fn folders(policy: &Policy) -> Vec<(String, String, PathBuf)> {
    let (home, workspace) = (&policy.launcher.home, policy.workspace());
    let usual = [
        ("workspace", "in the workspace", workspace.map(Path::to_owned)),
        ("neighbour", "beside the workspace", workspace.and_then(Path::parent).map(Into::into)),
        ("home", "in your home", Some(home.clone())),
        ("ssh", "in ~/.ssh", Some(home.join(".ssh"))),
        ("config", "in ~/.config", Some(home.join(".config"))),
        ("vis", "in ~/.vis", Some(home.join(".vis"))),
        ("state", "in vis-jail's state", Some(policy.launcher.state_dir.clone())),
        ("temp", "in the host's /tmp", Some("/tmp".into())),
    ];
    let usual =
        usual.into_iter().filter_map(|(id, place, it)| Some((id.into(), place.into(), it?)));
    let roots = policy.files.roots.iter().zip(1..=MOST).map(|(root, number)| {
        let path = &root.value.path;
        (format!("root-{number}"), format!("in the root {}", path.display()), path.clone())
    });
    usual.chain(roots).collect()
}

struct Planter<'a> {
    plan: &'a Plan,
    decoy: &'a mut Decoy,
}

fn unique() -> String {
    unique_name(&format!(".{MARK}"))
}

impl Planter<'_> {
    fn in_folder(&mut self, folder: &Path) -> Result<PathBuf, String> {
        self.plant(folder, unique().as_ref())
    }

    fn matching(&mut self, pattern: &PathPattern) -> Result<PathBuf, String> {
        let place = examples::place(pattern, &unique());
        let (folder, inside) = place.ok_or("only one of your own files could match it")?;
        self.plant(&folder, &inside)
    }

    fn plant(&mut self, folder: &Path, inside: &Path) -> Result<PathBuf, String> {
        let trail = resolve::follow(folder);
        let mut links = trail.links.iter().map(|link| &link.path);
        if let Some(link) = links.find(|it| it.parent().is_some_and(|it| self.plan.can_write(it))) {
            return Err(format!("a jail could have made the link {}", link.display()));
        }
        let made = self.make(&trail.real, inside);
        made.map_err(|cause| format!("no canary can be made in {}: {cause}", folder.display()))
    }

    /// A jail may be running in this folder, so no link is followed.
    fn make(&mut self, folder: &Path, inside: &Path) -> io::Result<PathBuf> {
        self.decoy.remove_later(&folder.join(inside.iter().next().unwrap_or(inside.as_ref())))?;
        let mut path = folder.to_owned();
        for name in inside.parent().into_iter().flatten() {
            path.push(name);
            rustix::fs::mkdirat(hostile::open_parent(&path)?.0, name, Mode::RWXU)?;
        }
        let path = folder.join(inside);
        hostile::create_file(&path)?.write_all(CANARY.as_bytes()).map(|()| path)
    }
}
