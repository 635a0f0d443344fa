//! Has bubblewrap build the jail, and start the same init in it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::MemfdFlags;

use super::mounts::{locate, locate_source};
use crate::Error;
use crate::backend::bwrap_arguments::{Argument, Rendering, Share, render};
use crate::backend::init::{Init, Start};
use crate::backend::kernel::restricts_user_namespaces;
use crate::backend::protocol::Setup;
use crate::error::Step;
use crate::plan::Plan;
use crate::plan::content::Content;
use crate::plan::layout::{GrantKind, Layout};
use crate::sys::entry::ROLE_VARIABLE;

pub(in crate::backend) const ROLE: &str = "bwrap";

/// `PATH` is not searched, since a jail may be able to write a folder on it.
const PLACES: [&str; 4] =
    ["/usr/bin/bwrap", "/bin/bwrap", "/usr/local/bin/bwrap", "/run/current-system/sw/bin/bwrap"];

/// Before this version, bubblewrap follows a link on the way to a mount point, also to the host.
const FOLLOWS_NO_LINKS: [u32; 2] = [0, 12];

/// The first descriptor after the standard streams and the init's channel.
const FIRST_DESCRIPTOR: usize = 4;

fn find(plan: &Plan) -> Result<&'static Path, Error> {
    let is_safe = |path: &&Path| path.is_file() && !plan.can_write(path);
    PLACES.map(Path::new).into_iter().find(is_safe).ok_or(Error::Unenforceable {
        what: "a jail with bubblewrap, which is not installed where the jail cannot write".into(),
        fix: "install the bubblewrap package".into(),
    })
}

/// Gives an init that has been set up. Wherever it may mount, it does all that lies inside a grant.
pub(in crate::backend) fn build(
    program: &Path,
    plan: &Plan,
    setup: &Setup,
    streams: &[BorrowedFd<'_>],
) -> Result<Init, Error> {
    let bwrap = find(plan)?;
    let attempt = |share| {
        let mut setup = setup.clone();
        let mut init = start(bwrap, program, plan, &mut setup.layout, share)?;
        init.set_up(&setup, streams).map(|_| init)
    };
    let follows_no_links = || version(bwrap) >= Some(FOLLOWS_NO_LINKS);
    // Ubuntu's AppArmor profile for bubblewrap leaves the init no capability to mount with.
    if restricts_user_namespaces() && follows_no_links() {
        return attempt(Share::Everything);
    }
    match attempt(Share::Outermost) {
        Err(Error::Unenforceable { .. }) if follows_no_links() => attempt(Share::Everything),
        built => built,
    }
}

/// Leaves in `layout` the covers that the init should check or make itself.
fn start(
    bwrap: &Path,
    init: &Path,
    plan: &Plan,
    layout: &mut Layout,
    share: Share,
) -> Result<Init, Error> {
    let Rendering { mut lines, left_to_init } = render(layout, share);
    if let Some(libraries) = libraries(plan, layout, share) {
        let words = ["--setenv".into(), "LD_LIBRARY_PATH".into(), libraries];
        lines.push(words.map(Argument::Word).into());
    }

    let mut descriptors = Descriptors(Vec::new());
    let mut list = Vec::new();
    for argument in lines.into_iter().flatten() {
        for word in descriptors.words(argument)? {
            list.extend(word.into_encoded_bytes());
            list.push(0);
        }
    }
    list.extend(format!("--setenv\0{ROLE_VARIABLE}\0{ROLE}\0").bytes());
    let list = descriptors.add(memory_file(&list.into()).step(|| "write bubblewrap's arguments")?);
    let program = File::open(init).step(|| format!("open {}", init.display()))?;
    let program = Path::new("/proc/self/fd").join(descriptors.add(program.into()));

    layout.covers = left_to_init;
    let arguments = [OsStr::new("--args"), &list, program.as_os_str()];
    let start = Start {
        arguments: &arguments,
        descriptors: &descriptors.0,
        libraries: None,
        ..Start::new("", bwrap)
    };
    start.spawn().step(|| format!("start {}", bwrap.display()))
}

fn version(bwrap: &Path) -> Option<[u32; 2]> {
    let output = Command::new(bwrap).arg("--version").env_clear().output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut numbers = text.trim().strip_prefix("bubblewrap ")?.split('.').map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?])
}

/// The init is loaded inside the jail's tree, where a path may mean a folder that commands write.
/// So of the launcher's `LD_LIBRARY_PATH`, it gets only the host's own read-only folders.
fn libraries(plan: &Plan, layout: &Layout, share: Share) -> Option<OsString> {
    let inside = |entry: PathBuf| {
        let real = entry.canonicalize().ok().filter(|_| entry.is_absolute())?;
        let grant = layout.grant_above(&real).filter(|it| it.kind == GrantKind::ReadOnly)?;
        let place = share.place(layout, grant).join(real.strip_prefix(&grant.target).ok()?);
        // Inside a writable folder, another jail could rename the way to it.
        let overlaps = |folder: &Path| folder.starts_with(&real) || place.starts_with(folder);
        let mut writable = layout.grants.iter().filter(|it| it.kind.is_writable());
        let is_exposed = plan.can_write(&entry) || writable.any(|it| overlaps(&it.target));
        // The loader splits at two of these, and expands the third.
        let is_plain = !place.as_os_str().as_encoded_bytes().iter().any(|it| b":;$".contains(it));
        (is_plain && !is_exposed).then_some(place)
    };
    let path = std::env::var_os("LD_LIBRARY_PATH")?;
    let kept = std::env::join_paths(std::env::split_paths(&path).filter_map(inside));
    kept.ok().filter(|kept| !kept.is_empty())
}

/// The descriptors that bubblewrap is started with.
struct Descriptors(Vec<OwnedFd>);

impl Descriptors {
    /// Gives the number that it will have.
    fn add(&mut self, descriptor: OwnedFd) -> OsString {
        self.0.push(descriptor);
        (FIRST_DESCRIPTOR + self.0.len() - 1).to_string().into()
    }

    /// Sources go by descriptor, so what is mounted is what was opened with no link followed.
    fn words(&mut self, argument: Argument<'_>) -> Result<Vec<OsString>, Error> {
        Ok(match argument {
            Argument::Word(word) => vec![word],
            Argument::Bind { option: "--dev-bind", source } => {
                locate(&source).step(|| format!("open {}", source.display()))?;
                vec!["--dev-bind".into(), source.into()]
            }
            Argument::Bind { option, source } => {
                let (opened, _) =
                    locate_source(&source).step(|| format!("open {}", source.display()))?;
                vec![format!("{option}-fd").into(), self.add(opened)]
            }
            Argument::Content(content) => {
                vec![self.add(memory_file(content).step(|| "write a generated file")?)]
            }
        })
    }
}

fn memory_file(content: &Content) -> io::Result<OwnedFd> {
    let mut file = File::from(rustix::fs::memfd_create("vis-jail", MemfdFlags::CLOEXEC)?);
    content.write_to(&mut file)?;
    file.rewind()?;
    Ok(file.into())
}
