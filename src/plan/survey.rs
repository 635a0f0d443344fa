//! A plan in the making, and the one gate that every grant passes.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::events::Observer;
use crate::host::ground::Ground;
use crate::host::resolve::{self, Resolver, Trail};
use crate::policy::environment::{Variables, set_variable};
use crate::policy::files::Access;
use crate::policy::files::rules::{FileRules, Granted, Supply};
use crate::policy::{Origin, Policy, Sourced};

/// Folders of the home directory that hold much more than a toolchain.
const BROAD_IN_HOME: &[&str] = &[
    ".cache",
    ".config",
    ".local/share",
    ".local/state",
    "Desktop",
    "Documents",
    "Downloads",
    "Library/Application Support",
];
/// Folders of the home directory that nothing is granted from unless the user names it.
const SECRET_IN_HOME: &[&str] = &[".aws", ".gnupg", ".ssh"];
const BROAD: &[&str] = &[
    "/home",
    "/Users",
    "/media",
    "/mnt",
    "/private/tmp",
    "/root",
    "/run/user",
    "/srv",
    "/tmp",
    "/var/lib",
    "/var/tmp",
];

pub(super) struct Survey<'a> {
    pub policy: &'a Policy,
    pub observer: &'a Observer,
    pub resolver: Resolver,
    pub ground: Ground,
    pub rules: FileRules,
    /// Links on the way to a grant, and where they point.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The granted paths that are not folders.
    pub files: HashSet<PathBuf>,
    pub generated: BTreeMap<PathBuf, Vec<u8>>,
    pub variables: Variables,
    pub home: Trail,
    /// `~/.vis`.
    pub vis: Trail,
    pub state: Trail,
}

impl<'a> Survey<'a> {
    pub(super) fn new(policy: &'a Policy, observer: &'a Observer) -> Self {
        let mut resolver = Resolver::default();
        let state = resolver.follow(&policy.launcher.state_dir);
        Self {
            policy,
            observer,
            ground: Ground::new(&state.real),
            rules: FileRules::default(),
            links: BTreeMap::new(),
            files: HashSet::new(),
            generated: BTreeMap::new(),
            variables: Vec::new(),
            home: resolver.follow(&policy.launcher.home),
            vis: resolver.follow(&policy.launcher.home.join(".vis")),
            state,
            resolver,
        }
    }

    /// Grants the end of a trail, and keeps its links so that the path works as written.
    pub(super) fn grant(&mut self, trail: &Trail, what: Supply, label: Sourced<&'static str>) {
        self.keep_links(trail);
        if !trail.is_folder() && !matches!(what, Supply::Private(_)) {
            self.files.insert(trail.real.clone());
        }
        self.rules.grants.insert(trail.real.clone(), Granted { what, label });
    }

    pub(super) fn keep_links(&mut self, trail: &Trail) {
        self.links.extend(trail.links.iter().map(|it| (it.path.clone(), it.points_to.clone())));
    }

    /// Grants reading of something that the user did not name, if that is safe.
    pub(super) fn offer(
        &mut self,
        path: &Path,
        label: &'static str,
        origin: &Origin,
    ) -> Option<Trail> {
        let trail = self.resolver.follow(path);
        let trusted = trail.kind.is_some() && self.ground.planted_link(&trail).is_none();
        (trusted && self.offer_end(&trail, label, origin)).then_some(trail)
    }

    /// Like `offer`, for a trail whose links the caller trusts.
    pub(super) fn offer_end(
        &mut self,
        trail: &Trail,
        label: &'static str,
        origin: &Origin,
    ) -> bool {
        if self.rules.granted(&trail.real).is_some() {
            self.keep_links(trail);
            return true;
        }
        let safe = (trail.is_file() || trail.is_folder())
            && !self.is_off_limits(&trail.real)
            && !needs_privilege(&trail.real);
        if safe {
            self.grant(trail, Supply::Host(Access::ReadOnly), Sourced::new(label, origin.clone()));
        }
        safe
    }

    /// Whether a path is too broad or too secret to be granted on a guess.
    pub(super) fn is_off_limits(&self, path: &Path) -> bool {
        let in_home = path.strip_prefix(&self.home.real).ok();
        let broad_in_home = in_home.is_some_and(|inside| {
            BROAD_IN_HOME.iter().any(|broad| Path::new(broad).starts_with(inside))
                || SECRET_IN_HOME.iter().any(|secret| inside.starts_with(secret))
        });
        // Another user's home, a runtime folder, a whole disk.
        let whole_tree = ["/home", "/Users", "/run/user", "/mnt", "/media"]
            .iter()
            .any(|parent| path.parent() == Some(Path::new(parent)));
        broad_in_home
            || whole_tree
            || BROAD.iter().any(|broad| Path::new(broad).starts_with(path))
            || ["/proc", "/dev"].iter().any(|special| path.starts_with(special))
            || [&self.home, &self.vis, &self.state].iter().any(|it| it.real.starts_with(path))
            || [&self.vis, &self.state].iter().any(|it| path.starts_with(&it.real))
    }

    /// Whether a `deny_read` pattern matches a path, as it really is or by way of any of its links.
    /// The scan, which would tell, comes only after the grants.
    pub(super) fn is_denied(&self, trail: &Trail) -> bool {
        let denied =
            |path: &Path| self.rules.restriction(path, false).is_some_and(|it| it.access.is_none());
        let mut spelled = trail.real.clone();
        let mut denied_through = |link: &Path| {
            if let Ok(rest) = spelled.strip_prefix(resolve::follow(link).real) {
                spelled = link.iter().chain(rest).collect();
            }
            denied(&spelled)
        };
        trail.stops().any(denied)
            || !self.rules.denies.rules.is_empty()
                && trail.links.iter().rev().any(|link| denied_through(&link.path))
    }

    /// Shows this content in place of the file at the end of a trail.
    pub(super) fn substitute(&mut self, trail: &Trail, content: Vec<u8>) {
        self.keep_links(trail);
        self.generated.insert(trail.real.clone(), content);
    }

    /// Puts a link in the private home, where a tool looks for its settings.
    pub(super) fn link_in_home(&mut self, path: &Path, points_to: PathBuf) {
        if let Ok(inside) = path.strip_prefix(&self.policy.launcher.home) {
            let path = self.home.real.join(inside);
            let under_a_link = path.ancestors().skip(1).any(|it| self.links.contains_key(it));
            if !under_a_link
                && !self.rules.grants.contains_key(&path)
                && !points_to.starts_with(&path)
            {
                self.links.insert(path, points_to);
            }
        }
    }

    pub(super) fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        set_variable(&mut self.variables, name, value);
    }
}

pub(super) fn built_in(label: &'static str) -> Sourced<&'static str> {
    Sourced::new(label, Origin::BuiltIn)
}

/// Root can look into another user's closed folder, but its jail cannot.
fn needs_privilege(path: &Path) -> bool {
    let is_closed = |folder: &Path| {
        rustix::fs::stat(folder).is_ok_and(|it| {
            let search = match (it.st_uid, it.st_gid) {
                (0, _) => 0o100,
                (_, 0) => 0o010,
                _ => 0o001,
            };
            it.st_mode & search == 0
        })
    };
    rustix::process::geteuid().is_root() && path.ancestors().skip(1).any(is_closed)
}
