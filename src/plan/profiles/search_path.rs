//! Grants the programs on `PATH`, wherever they are installed, and no more than they need.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::format::Profile;
use super::settings::mentions_a_credential;
use crate::host::hostile;
use crate::host::resolve::{Link, Trail};
use crate::plan::roots::ROOT;
use crate::plan::survey::Survey;
use crate::policy::Origin;
use crate::policy::files::denies::Denial;
use crate::policy::files::rules::Cause;

const LABEL: &str = "a toolchain on PATH";
/// What programs in `bin` expect beside it. `etc` and `var` are where secrets and data go.
const BESIDE_BIN: &[&str] = &["lib", "lib64", "libexec", "include", "share"];
/// The package manager's folders: large, and their links stay in the system.
const PACKAGED: &[&str] = &["/usr/bin", "/usr/sbin", "/bin", "/sbin", "/nix/store", "/gnu/store"];

/// The folders of `PATH` that no jail could have redirected.
pub(super) struct SearchPath {
    packaged: Vec<PathBuf>,
    listed: Vec<Folder>,
}

struct Folder {
    trail: Trail,
    names: HashSet<OsString>,
    links: Vec<PathBuf>,
}

impl Folder {
    fn has_any(&self, programs: &[String]) -> bool {
        programs.iter().any(|name| self.names.contains(std::ffi::OsStr::new(name)))
    }
}

impl SearchPath {
    pub(super) fn read(survey: &mut Survey, folders: &[PathBuf]) -> Self {
        let mut found = Self { packaged: Vec::new(), listed: Vec::new() };
        // A relative or empty entry is no toolchain, but whatever folder the user happens to be in.
        for folder in folders.iter().filter(|it| it.is_absolute()) {
            let trail = survey.resolver.follow(folder);
            if !trail.is_folder() || survey.ground.planted_link(&trail).is_some() {
                continue;
            }
            if PACKAGED.iter().any(|it| trail.real.starts_with(it)) {
                survey.keep_links(&trail);
                // Toolchains are not in `sbin`, and each folder costs a look-up for each program.
                if !trail.real.ends_with("sbin") && !found.packaged.contains(&trail.real) {
                    found.packaged.push(trail.real);
                }
            } else if !survey.ground.holds_now(&trail.real) && !survey.is_off_limits(&trail.real) {
                let (mut names, mut links) = (HashSet::new(), Vec::new());
                for entry in hostile::entries(&trail.real) {
                    links.extend(
                        entry.file_type().is_ok_and(|it| it.is_symlink()).then(|| entry.path()),
                    );
                    names.insert(entry.file_name());
                }
                found.listed.push(Folder { trail, names, links });
            }
        }
        found
    }

    pub(super) fn has_any(&self, programs: &[String]) -> bool {
        let exists = |path: PathBuf| rustix::fs::access(path, rustix::fs::Access::EXISTS).is_ok();
        self.listed.iter().any(|folder| folder.has_any(programs))
            || programs
                .iter()
                .any(|name| self.packaged.iter().any(|folder| exists(folder.join(name))))
    }

    pub(super) fn grant(&self, survey: &mut Survey, profiles: &[(String, Profile)]) {
        let mut installs = Installs { survey, profiles, seen: HashSet::new() };
        for folder in &self.listed {
            installs.hide_secrets_around(folder);
            installs.offer_around(&folder.trail.real);
            installs.offer_folder(&folder.trail);
        }
        for folder in &self.listed {
            let as_listed = installs.survey.ground.over(&folder.trail.real).is_none();
            folder.links.iter().filter(|_| as_listed).for_each(|link| installs.offer_program(link));
        }
    }
}

struct Installs<'a, 'b> {
    survey: &'a mut Survey<'b>,
    profiles: &'a [(String, Profile)],
    seen: HashSet<PathBuf>,
}

impl Installs<'_, '_> {
    /// A folder of programs that is also a project, such as a scripts repository, gives only
    /// its programs.
    fn offer_folder(&mut self, folder: &Trail) {
        let is_project =
            || [".git", ".env"].iter().any(|it| folder.real.join(it).symlink_metadata().is_ok());
        if self.survey.rules.granted(&folder.real).is_some() || !is_project() {
            self.survey.offer_end(folder, LABEL, &Origin::BuiltIn);
            return;
        }
        self.survey.keep_links(folder);
        for program in
            hostile::entries(&folder.real).map(|it| it.path()).filter(|it| is_program(it))
        {
            self.survey.offer(&program, LABEL, &Origin::BuiltIn);
        }
    }

    fn offer_program(&mut self, link: &Path) {
        // A link to a name beside it needs nothing, and rustup alone has over a dozen.
        let target = link.read_link().ok().filter(|target| target.components().count() > 1);
        let Some(points_to) = target else { return };
        let trail = self.survey.resolver.follow_link(Link { path: link.into(), points_to });
        if !trail.is_file() || self.survey.ground.planted_link(&trail).is_some() {
            return;
        }
        let missing = |survey: &Survey, path: &Path| survey.rules.granted(path).is_none();
        if trail.stops().any(|it| missing(self.survey, it)) && is_program(&trail.real) {
            // A virtual environment's python is itself a link, and needs the folders of both.
            let folders = trail.stops().filter(|it| !it.is_dir()).filter_map(Path::parent);
            folders.for_each(|folder| self.offer_around(folder));
            self.survey.offer_end(&trail, LABEL, &Origin::BuiltIn);
        }
    }

    /// Offers the installation that a folder of programs belongs to.
    fn offer_around(&mut self, folder: &Path) {
        let Some(install) = install_of(folder) else { return };
        let survey = &mut *self.survey;
        if survey.rules.granted(install).is_some()
            || !self.seen.insert(install.into())
            || survey.is_off_limits(install)
        {
            return;
        }
        let inside: HashSet<_> = hostile::entries(install).map(|entry| entry.file_name()).collect();
        let holds = |marker: &String| {
            Path::new(marker).iter().next().is_some_and(|first| inside.contains(first))
                && install.join(marker).exists()
        };
        // A jail could plant the marker, and in a project it would give away the sources.
        let trusted =
            survey.ground.over(install).is_none() && !inside.contains(std::ffi::OsStr::new(".git"));
        let Some((name, profile)) =
            self.profiles.iter().find(|(_, it)| trusted && it.installs.iter().any(holds))
        else {
            let parts = BESIDE_BIN.iter().filter(|it| inside.contains(std::ffi::OsStr::new(it)));
            let parts: Vec<_> = parts.map(|part| install.join(part)).collect();
            for part in
                parts.iter().map(PathBuf::as_path).chain((!parts.is_empty()).then_some(folder))
            {
                survey.offer(part, LABEL, &Origin::BuiltIn);
            }
            return;
        };
        survey.offer(install, LABEL, &Origin::Profile(name.as_str().into()));
        hide_secrets(survey, install, profile);
    }

    /// An installation may lie in a folder that is readable anyway, such as `/opt` or `~/.nvm`.
    fn hide_secrets_around(&mut self, folder: &Folder) {
        let Some(install) = install_of(&folder.trail.real) else { return };
        let grant = self.survey.rules.grant_over(install);
        // What the user granted by name is theirs to give.
        if grant.is_some_and(|(_, it)| it.access().is_some() && it.label.value != ROOT) {
            let installed = self.profiles.iter().filter(|(_, it)| folder.has_any(&it.programs));
            installed.for_each(|(_, profile)| hide_secrets(self.survey, install, profile));
        }
    }
}

fn install_of(folder: &Path) -> Option<&Path> {
    folder.parent().filter(|_| ["bin", "sbin", "condabin"].iter().any(|it| folder.ends_with(it)))
}

/// A settings file with no credential stays, since it may name a private registry.
fn hide_secrets(survey: &mut Survey, install: &Path, profile: &Profile) {
    for hidden in profile.hide.iter().filter_map(|it| it.strip_prefix("{install}/")) {
        let hidden = survey.resolver.follow(&install.join(hidden));
        let is_clean = |text: Vec<u8>| !mentions_a_credential(&String::from_utf8_lossy(&text));
        if hidden.kind.is_some()
            && survey.ground.planted_link(&hidden).is_none()
            && !(hidden.is_file() && hostile::read(&hidden.real).is_ok_and(is_clean))
        {
            let cause = Cause::Other("it may hold credentials", Origin::BuiltIn);
            survey.rules.limit(hidden.real, Denial::Read, cause);
        }
    }
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}
