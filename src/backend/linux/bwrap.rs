//! Has bubblewrap build the jail, and start the same init in it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::MemfdFlags;

use super::mounts::{locate, locate_source};
use crate::Error;
use crate::backend::bwrap_arguments::{Argument, Rendering, render};
use crate::backend::init::{Init, Start};
use crate::backend::kernel::restricts_user_namespaces;
use crate::error::Step;
use crate::plan::Plan;
use crate::plan::content::Content;
use crate::plan::layout::Layout;
use crate::sys::entry::ROLE_VARIABLE;

pub(in crate::backend) const ROLE: &str = "bwrap";

/// `PATH` is not searched, since a jail may be able to write a folder on it.
const PLACES: [&str; 4] =
    ["/usr/bin/bwrap", "/bin/bwrap", "/usr/local/bin/bwrap", "/run/current-system/sw/bin/bwrap"];

/// bubblewrap's time grows with the square of its mounts, so the init makes those past this many.
const MOST_COVERS: usize = 64;

/// The first descriptor after the standard streams and the init's channel.
const FIRST_DESCRIPTOR: usize = 4;

fn find(plan: &Plan) -> Result<&'static Path, Error> {
    let is_safe = |path: &&Path| path.is_file() && !plan.can_write(path);
    PLACES.map(Path::new).into_iter().find(is_safe).ok_or(Error::Unenforceable {
        what: "a jail with bubblewrap, which is not installed where the jail cannot write".into(),
        fix: "install the bubblewrap package".into(),
    })
}

/// Leaves in `layout` the covers that the init should check or make itself.
pub(in crate::backend) fn start(
    init: &Path,
    plan: &Plan,
    layout: &mut Layout,
) -> Result<Init, Error> {
    let bwrap = find(plan)?;
    // Ubuntu's AppArmor profile for bubblewrap leaves the init no capability to mount with.
    let most_covers = if restricts_user_namespaces() { usize::MAX } else { MOST_COVERS };
    let Rendering { lines, left_to_init } = render(layout, most_covers);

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
    let start =
        Start { arguments: &arguments, descriptors: &descriptors.0, ..Start::new("", bwrap) };
    start.spawn().step(|| format!("start {}", bwrap.display()))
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
