//! The private folders on a backend that has no mounts.
//!
//! `HOME` and `TMPDIR` lead to them. Where a mount would have put something in the private home
//! there is a link to it, and a file that vis-jail supplies is a copy, renewed at each launch.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;

use super::layout::{GeneratedFile, Grant, GrantKind, Layout};
use super::{Plan, furnish};
use crate::error::{Error, Step};
use crate::host::resolve::Link;
use crate::host::{hostile, resolve};
use crate::policy::environment::Variables;
use crate::state::unique_name;

/// Where a plan's private folders and supplied files really are.
pub(crate) struct Relocation {
    pub temp: PathBuf,
    /// There is none if the host's home is granted.
    pub home: Option<PathBuf>,
    /// Replaces the plan's variables.
    pub variables: Variables,
    /// The links and copies, at their real paths.
    furniture: Layout,
}

impl Plan {
    /// Only looks. `also_linked` are paths that the backend grants by itself.
    pub(crate) fn relocate(&self, also_linked: &[PathBuf]) -> Relocation {
        let (temp, home) = (self.folders.temp(), self.linked_home());
        let in_home = |path: &Path| {
            let (usual, real) = home.as_ref()?;
            let inside = path.strip_prefix(usual).ok()?;
            let is_private = self.rules.grant_over(path.parent()?)?.0 == *usual;
            is_private.then(|| real.join(inside))
        };

        let mut furniture = Layout::default();
        for folder in [&temp].into_iter().chain(home.as_ref().map(|(_, real)| real)) {
            let (source, target) = (folder.clone(), folder.clone());
            furniture.grants.push(Grant { source, target, kind: GrantKind::Private });
        }
        furniture.grants.sort_by(|a, b| a.target.cmp(&b.target));
        let hosts = self.layout.grants.iter().filter(|grant| grant.kind != GrantKind::Private);
        let hosts = hosts.map(|grant| &grant.target).chain(also_linked).map(|it| (it, it.clone()));
        let links = self.layout.links.iter().map(|link| {
            // What is supplied need not exist on the host, so only this one link is followed.
            let folder = link.path.parent().unwrap_or(&link.path);
            (&link.path, self.relocated(&folder.join(&link.points_to)))
        });
        let links = hosts.chain(links);
        furniture.links = links
            .filter_map(|(path, points_to)| Some(Link { path: in_home(path)?, points_to }))
            .collect();
        let copies = self.layout.generated.iter().map(|file| GeneratedFile {
            path: self.relocated(&file.path),
            content: file.content.clone(),
        });
        furniture.generated = copies.collect();

        let home = home.map(|(_, real)| real);
        let mut variables = self.variables.clone();
        variables.retain(|(name, _)| name != "TMPDIR" && name != "HOME");
        for (_, value) in variables.iter_mut().filter(|(_, it)| it.as_bytes().starts_with(b"/")) {
            *value = self.relocated(value.as_ref()).into();
        }
        for relayed in self.layout.grants.iter().filter(|it| it.kind == GrantKind::Socket) {
            redirect(&mut variables, &relayed.target, &relayed.source);
        }
        variables.push(("TMPDIR".into(), temp.clone().into()));
        variables.extend(home.iter().map(|home| ("HOME".into(), home.into())));
        Relocation { temp, home, variables, furniture }
    }

    /// Where a jail with no mounts finds what one with mounts would find at this path.
    pub(crate) fn relocated(&self, path: &Path) -> PathBuf {
        let (real, temp) = (resolve::follow(path).real, self.folders.temp());
        let is_supplied = |path: &&Path| self.layout.generated.iter().any(|it| it.path == *path);
        let supplied = [path, &real].into_iter().find(is_supplied);
        let seen = supplied.unwrap_or(&real);
        let home = self.linked_home().filter(|(usual, _)| {
            self.rules.grant_over(seen).is_some_and(|(root, _)| root == *usual)
        });
        match (home, supplied) {
            (Some((usual, home)), _) => {
                home.iter().chain(seen.iter().skip(usual.iter().count())).collect()
            }
            (None, Some(file)) => {
                temp.join(".vis-jail").iter().chain(file.iter().skip(1)).collect()
            }
            (None, None) => path.into(),
        }
    }

    /// The usual path of the private home, and its real one. That is not the folder that other
    /// backends mount: their mount points and these links would keep replacing each other.
    fn linked_home(&self) -> Option<(&Path, PathBuf)> {
        let mounted = self.folders.home();
        let grant = self.layout.grants.iter().find(|grant| grant.source == mounted)?;
        Some((&grant.target, mounted.with_extension("linked")))
    }
}

impl Relocation {
    /// Makes the folders, links and copies. The plan must have been prepared.
    pub(crate) fn furnish(&self) -> Result<(), Error> {
        furnish::furnish(&self.furniture, |_| true)?;
        let mut copies = self.furniture.generated.iter();
        copies.try_for_each(|file| renew(file).step(|| format!("write {}", file.path.display())))
    }
}

/// A jail can write these folders, so no link is followed and no existing file is written to.
fn renew(file: &GeneratedFile) -> io::Result<()> {
    let content = file.content.to_vec()?;
    if hostile::read(&file.path).is_ok_and(|existing| existing == content) {
        return Ok(());
    }
    let ((folder, name), draft) = (hostile::open_parent(&file.path)?, unique_name("new"));
    let written = hostile::create_file_in(&folder, draft.as_ref())?.write_all(&content);
    let renamed = written.and_then(|()| Ok(rustix::fs::renameat(&folder, &draft, &folder, name)?));
    renamed.inspect_err(|_| _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty()))
}

/// Has each variable that ends in one path end in another. Tells whether there was any.
pub(crate) fn redirect(variables: &mut Variables, from: &Path, to: &Path) -> bool {
    let mut found = false;
    for (_, value) in variables {
        if let Some(start) = value.as_bytes().strip_suffix(from.as_os_str().as_bytes()) {
            *value = OsString::from_vec([start, to.as_os_str().as_bytes()].concat());
            found = true;
        }
    }
    found
}
