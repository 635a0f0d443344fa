//! The layout as bubblewrap arguments. It works on any system, so that they can be shown there.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::VAULT;
use crate::plan::content::Content;
use crate::plan::layout::{Cover, CoverKind, Grant, GrantKind, Layout, Overlay};

pub(super) enum Argument<'a> {
    Word(OsString),
    /// An option that mounts a path of the host, and that path.
    Bind {
        option: &'static str,
        source: PathBuf,
    },
    /// The number of a descriptor that has this to read.
    Content(&'a Content),
}

pub(super) struct Rendering<'a> {
    /// One operation each.
    pub lines: Vec<Vec<Argument<'a>>>,
    /// What the init checks or, where bubblewrap has not made it, makes.
    pub left_to_init: Vec<Cover>,
}

/// How much of a layout bubblewrap mounts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Share {
    /// For an init that may not mount. If a covered path goes meanwhile, bubblewrap makes it anew.
    Everything,
    /// Nothing inside a grant, where another jail could put a link in the way. Inner grants wait
    /// in the vault for the init, which follows no link.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    Outermost,
}

/// The folder of the vault where inner grants wait. It exists only under [`Share::Outermost`].
pub(super) fn waiting_room() -> PathBuf {
    Path::new(VAULT).join("inner")
}

/// The name in the waiting room of a grant that lies inside another.
pub(super) fn waiting_name(layout: &Layout, grant: &Grant) -> Option<PathBuf> {
    layout.grant_above(grant.target.parent()?)?;
    Some(layout.grants.partition_point(|other| other.target < grant.target).to_string().into())
}

impl Share {
    /// Where bubblewrap mounts a grant.
    pub(super) fn place(self, layout: &Layout, grant: &Grant) -> PathBuf {
        let name = waiting_name(layout, grant).filter(|_| self == Self::Outermost);
        name.map_or_else(|| grant.target.clone(), |name| waiting_room().join(name))
    }
}

const PREAMBLE: [&str; 8] = [
    "--unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts",
    "--as-pid-1",
    "--cap-drop ALL",
    // For the init alone, which covers paths while the jail runs.
    "--cap-add CAP_SYS_ADMIN --cap-add CAP_SETPCAP --cap-add CAP_DAC_OVERRIDE",
    "--cap-add CAP_NET_ADMIN --cap-add CAP_NET_BIND_SERVICE",
    "--proc /proc",
    "--dev /dev",
    "--chdir /",
];

pub(super) fn render(layout: &Layout, share: Share) -> Rendering<'_> {
    let lines = PREAMBLE.iter().map(|line| line.split(' ').map(word).collect()).collect();
    let mut rendering = Rendering { lines, left_to_init: Vec::new() };
    rendering.line([word("--dir"), word(VAULT)]);
    if share == Share::Outermost {
        rendering.line([word("--dir"), word(waiting_room())]);
    }
    for grant in &layout.grants {
        let target = share.place(layout, grant);
        if let Some(Overlay { upper, work, .. }) = layout.overlay_above(&grant.target) {
            rendering.line([word("--overlay-src"), word(&grant.source)]);
            rendering.line([word("--overlay"), word(upper), word(work), word(target)]);
            continue;
        }
        let option = match grant.kind {
            GrantKind::ReadOnly | GrantKind::Socket => "--ro-bind",
            GrantKind::ReadWrite | GrantKind::Private => "--bind",
            GrantKind::Device => "--dev-bind",
        };
        rendering.line([Argument::Bind { option, source: grant.source.clone() }, word(target)]);
    }
    // The plan makes the links inside private folders itself.
    for link in layout.links.iter().filter(|link| layout.grant_above(&link.path).is_none()) {
        rendering.line([word("--symlink"), word(&link.points_to), word(&link.path)]);
    }
    for file in &layout.generated {
        if share != Share::Outermost || layout.grant_above(&file.path).is_none() {
            rendering.file("0444", &file.content, &file.path);
        }
    }

    let mut views = BTreeSet::new();
    for cover in &layout.covers {
        let made =
            share == Share::Everything && rendering.cover(layout, cover, &mut views).is_some();
        if !made || cover.kind != CoverKind::Pinned {
            rendering.left_to_init.push(cover.clone());
        }
    }
    if share == Share::Outermost {
        // A device can be written through a read-only mount, but not changed.
        let devices = layout.grants.iter().filter(|grant| grant.kind == GrantKind::Device);
        let seal = |grant: &Grant| Cover { path: grant.target.clone(), kind: CoverKind::ReadOnly };
        rendering.left_to_init.extend(devices.map(seal));
    }
    if !views.is_empty() {
        rendering.closed_folder(Path::new(VAULT));
    }
    rendering.line([word("--remount-ro"), word("/")]);
    rendering
}

impl<'a> Rendering<'a> {
    fn line<const N: usize>(&mut self, arguments: [Argument<'a>; N]) {
        self.lines.push(arguments.into());
    }

    fn file(&mut self, mode: &str, content: &'a Content, path: &Path) {
        let content = Argument::Content(content);
        self.line([word("--perms"), word(mode), word("--ro-bind-data"), content, word(path)]);
    }

    fn closed_folder(&mut self, path: &Path) {
        let words = ["--perms", "0000", "--tmpfs"].map(word).into_iter();
        self.lines.push(words.chain([word(path), word("--remount-ro"), word(path)]).collect());
    }

    /// Renders nothing for a cover that bubblewrap would get wrong: it follows a link, and it
    /// binds from the host's tree, which lacks the grants and generated files under the path.
    fn cover(&mut self, layout: &Layout, cover: &Cover, views: &mut BTreeSet<usize>) -> Option<()> {
        let path = cover.path.as_path();
        // That tree also lacks a draft's files, and a pin there does not hold in an overlay.
        let is_held = layout.draft.iter().any(|draft| draft.held.iter().any(|it| it == path));
        if is_held || cover.kind == CoverKind::Pinned && layout.overlay_above(path).is_some() {
            return None;
        }
        let index = layout.grants.iter().rposition(|grant| path.starts_with(&grant.target))?;
        let grant = &layout.grants[index];
        let inside = path.strip_prefix(&grant.target).ok()?;
        let source: PathBuf = grant.source.components().chain(inside.components()).collect();
        let kind = source.symlink_metadata().ok().filter(|found| !found.is_symlink())?;
        let holds_mounts =
            layout.grants.iter().any(|g| g.target != path && g.target.starts_with(path))
                || layout.generated.iter().any(|file| file.path.starts_with(path));
        let read_only = Argument::Bind { option: "--ro-bind", source };
        match cover.kind {
            CoverKind::Hidden if kind.is_dir() => self.closed_folder(path),
            CoverKind::Hidden => self.file("0000", const { &Content(Vec::new()) }, path),
            CoverKind::ReadOnly if holds_mounts => return None,
            CoverKind::ReadOnly => self.line([read_only, word(path)]),
            CoverKind::Pinned if grant.target == path || !grant.kind.is_writable() => {}
            CoverKind::Pinned => {
                // The init finds a view by its grant's place among the writable ones.
                let number =
                    layout.grants[..index].iter().filter(|it| it.kind.is_writable()).count();
                let view = Path::new(VAULT).join(number.to_string());
                if views.insert(number) {
                    let source = grant.source.clone();
                    self.line([Argument::Bind { option: "--ro-bind", source }, word(&view)]);
                }
                self.line([read_only, word(view.join(inside))]);
            }
        }
        Some(())
    }

    /// One operation a line, quoted for a shell. `FD` stands for a descriptor with a file's content.
    pub(super) fn to_text(&self) -> String {
        let shown = |argument: &Argument<'_>| match argument {
            Argument::Word(word) => crate::text::shell_word(word),
            Argument::Bind { option, source } => {
                format!("{option} {}", crate::text::shell_word(source))
            }
            Argument::Content(_) => "FD".to_owned(),
        };
        let line = |line: &Vec<_>| line.iter().map(shown).collect::<Vec<_>>().join(" ") + "\n";
        self.lines.iter().map(line).collect()
    }
}

fn word<'a>(text: impl AsRef<OsStr>) -> Argument<'a> {
    Argument::Word(text.as_ref().to_owned())
}
