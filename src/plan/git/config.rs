//! Reads git's config files. Running `git` for this would let a repository steer the launcher.

use std::ffi::OsStr;
use std::io;
use std::iter::Peekable;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Step};
use crate::host::hostile;
use crate::host::resolve::{Resolver, Trail};

const MOST_FILES: usize = 100;
/// For the config files of one repository, with those of its submodules.
pub(super) const MOST_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::plan) struct Entry {
    /// In lower case, as the key is.
    pub section: Arc<str>,
    pub subsection: Option<Arc<[u8]>>,
    pub key: String,
    /// A key alone means true.
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub(in crate::plan) struct ConfigFile {
    pub path: PathBuf,
    pub trail: Trail,
    pub entries: Vec<Entry>,
    pub content: Vec<u8>,
    /// The file that includes it, by its place in the list.
    pub included_by: Option<usize>,
}

impl Entry {
    pub(in crate::plan) fn is(&self, section: &str, key: &str) -> bool {
        *self.section == *section && self.key == key
    }

    /// The value as a path, which may still be relative.
    pub(in crate::plan) fn path(&self, home: &Path) -> Option<PathBuf> {
        let path = Path::new(OsStr::from_bytes(
            self.value.as_deref().filter(|it| (1..libc::PATH_MAX as usize).contains(&it.len()))?,
        ));
        Some(path.strip_prefix("~").map_or_else(|_| path.into(), |rest| home.join(rest)))
    }
}

/// The given files and all that they include, absent ones too. Every `includeIf` counts, since
/// a jail can change what its condition depends on.
pub(in crate::plan) fn load(
    resolver: &mut Resolver,
    home: &Path,
    paths: Vec<PathBuf>,
) -> Result<Vec<ConfigFile>, Error> {
    let mut files: Vec<ConfigFile> = Vec::new();
    let mut queue: Vec<_> = paths.into_iter().map(|path| (path, None)).collect();
    while let Some((path, included_by)) = queue.pop() {
        let trail = resolver.follow(&path);
        if files.iter().any(|file| file.trail.real == trail.real && file.trail.links == trail.links)
        {
            continue;
        }
        let step = || format!("read the git config {}", path.display());
        let content = match trail.is_file().then(|| hostile::read(&trail.real)) {
            Some(Ok(content)) => content,
            Some(Err(error)) if error.kind() == io::ErrorKind::FileTooLarge => {
                Err(error).step(step)?
            }
            _ => Vec::new(),
        };
        let entries = parse(&content);
        let includes =
            entries.iter().filter(|it| it.is("include", "path") || it.is("includeif", "path"));
        let includes = includes.filter_map(|it| Some(path.parent()?.join(it.path(home)?)));
        queue.extend(includes.map(|included| (included, Some(files.len()))));
        let size = content.len();
        if files.len() + queue.len() > MOST_FILES || size + total_size(&files) > MOST_BYTES {
            return Err(io::Error::other(format!(
                "it includes more than {MOST_FILES} files or 8 MiB"
            )))
            .step(step);
        }
        files.push(ConfigFile { path, trail, entries, content, included_by });
    }
    Ok(files)
}

pub(in crate::plan) fn entries(files: &[ConfigFile]) -> impl Iterator<Item = &Entry> {
    files.iter().flat_map(|file| &file.entries)
}

pub(super) fn total_size(files: &[ConfigFile]) -> usize {
    files.iter().map(|file| file.content.len()).sum()
}

type Bytes<'a> = Peekable<std::iter::Copied<std::slice::Iter<'a, u8>>>;

/// Lines that git would refuse are passed over.
pub(in crate::plan) fn parse(content: &[u8]) -> Vec<Entry> {
    let bytes =
        &mut content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content).iter().copied().peekable();
    let (mut entries, mut header) = (Vec::new(), Header::default());
    while let Some(&next) = bytes.peek() {
        if next == b'[' {
            bytes.next();
            header = Header::read(bytes);
        } else if next.is_ascii_alphabetic() {
            let key = name(bytes);
            let value = bytes.next_if_eq(&b'=').map(|_| value(bytes));
            entries.extend(header.entry(key, value));
        } else if !bytes.next().is_some_and(|byte| byte.is_ascii_whitespace()) {
            bytes.find(|&byte| byte == b'\n');
        }
    }
    entries
}

#[derive(Default)]
struct Header {
    section: Arc<str>,
    subsection: Option<Arc<[u8]>>,
    /// Git joins the header and a key into one C string. After a NUL in the header, what came
    /// before it is the key of every entry.
    cut_at: Option<Vec<u8>>,
}

impl Header {
    fn read(bytes: &mut Bytes) -> Self {
        let name = name(bytes);
        while bytes.next_if(|byte| b" \t\r".contains(byte)).is_some() {}
        let quoted = bytes.next_if_eq(&b'"').map(|_| subsection(bytes));
        bytes.next_if_eq(&b']');

        // `[a.b]` is an older spelling of `[a "b"]`.
        let (section, dotted) = name.split_once('.').map_or((&*name, None), |(a, b)| (a, Some(b)));
        let parts: Vec<_> = dotted.map(Vec::from).into_iter().chain(quoted).collect();
        let mut subsection = (!parts.is_empty()).then(|| parts.join(&b'.'));
        let mut cut_at = None;
        if let Some(whole) = subsection.take_if(|it| it.contains(&0)) {
            let mut parts = before_nul(&whole).rsplitn(2, |&byte| byte == b'.').map(Vec::from);
            (cut_at, subsection) = (parts.next(), parts.next());
        }
        Self { section: section.into(), subsection: subsection.map(Into::into), cut_at }
    }

    fn entry(&self, key: String, value: Option<Vec<u8>>) -> Option<Entry> {
        let key = match self.cut_at.as_deref() {
            None => key,
            // No key that git acts on is longer, and each entry gets a copy.
            Some(cut @ [first, ..]) if cut.len() < 64 && first.is_ascii_alphabetic() => {
                cut.iter().all(in_name).then(|| String::from_utf8_lossy(cut).to_lowercase())?
            }
            Some(_) => return None,
        };
        let (section, subsection) = (self.section.clone(), self.subsection.clone());
        Some(Entry { section, subsection, key, value })
    }
}

fn before_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or(text)
}

fn in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-.".contains(byte)
}

fn name(bytes: &mut Bytes) -> String {
    let name =
        std::iter::from_fn(|| bytes.next_if(in_name)).map(|it| char::from(it.to_ascii_lowercase()));
    let name = name.collect();
    while bytes.next_if(|byte| b" \t".contains(byte)).is_some() {}
    name
}

fn subsection(bytes: &mut Bytes) -> Vec<u8> {
    let next = || match bytes.next()? {
        b'"' | b'\n' => None,
        b'\\' => bytes.next().filter(|&byte| byte != b'\n'),
        other => Some(other),
    };
    std::iter::from_fn(next).collect()
}

fn value(bytes: &mut Bytes) -> Vec<u8> {
    let (mut value, mut kept, mut quoted) = (Vec::new(), 0, false);
    while let Some(byte) = bytes.next_if(|&byte| byte != b'\n') {
        match byte {
            b'#' | b';' if !quoted => while bytes.next_if(|&byte| byte != b'\n').is_some() {},
            b' ' | b'\t' | b'\r' if !quoted => value.extend((!value.is_empty()).then_some(byte)),
            _ => {
                match byte {
                    b'"' => quoted = !quoted,
                    b'\\' => value.extend(escaped(bytes)),
                    other => value.push(other),
                }
                kept = value.len();
            }
        }
    }
    value.truncate(before_nul(&value[..kept]).len());
    value
}

fn escaped(bytes: &mut Bytes) -> Option<u8> {
    bytes.next_if_eq(&b'\r');
    match bytes.next()? {
        b'\n' => None,
        b'n' => Some(b'\n'),
        b't' => Some(b'\t'),
        b'b' => Some(8),
        other => Some(other),
    }
}

/// Writes entries in a form that git reads back the same.
pub(in crate::plan) fn write<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<u8> {
    let quote = |text: &[u8]| {
        let escape = |byte: &u8| match byte {
            b'"' | b'\\' => vec![b'\\', *byte],
            b'\n' => b"\\n".into(),
            other => vec![*other],
        };
        [b" \"".into(), text.iter().flat_map(escape).collect(), vec![b'"']].concat()
    };
    let lines = entries.map(|Entry { section, subsection, key, value }| {
        let subsection = subsection.as_deref().map(quote).unwrap_or_default();
        let value =
            value.as_deref().map(|it| [b" =".into(), quote(it)].concat()).unwrap_or_default();
        [b"[", section.as_bytes(), &subsection, b"]\n\t", key.as_bytes(), &value, b"\n"].concat()
    });
    lines.flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const AWKWARD: &str = "\u{feff}# c\r\n[Core] HooksPath = \" a#b\" c\\\r\nd ; note\r\n\tbare\n\
        [includeIf \"gitdir:\\\"x\"]\npath=~/é\\t\n; [no]\n[a.B]\nk=\n[alias]\nl = \"!f() { a\\nb; }\"\n";

    fn as_git_lists_it(content: &[u8]) -> String {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        io::Write::write_all(&mut file, content).unwrap();
        let mut git = std::process::Command::new("git");
        let listed = git
            .current_dir("/")
            .args(["config", "--list", "--file"])
            .arg(file.path())
            .output()
            .unwrap();
        assert!(listed.status.success(), "{listed:?}");
        String::from_utf8(listed.stdout).unwrap()
    }

    #[test]
    fn no_spelling_hides_a_setting() {
        for (text, section, subsection, key) in [
            ("[core]hooksPath=hooks\0more", "core", None, "hookspath"),
            ("[core \"hookspath\0\"]other=hooks", "core", None, "hookspath"),
            ("[includeIf\r\"gitdir:/\"]path=hooks", "includeif", Some("gitdir:/"), "path"),
            ("[submodule.A]path=hooks", "submodule", Some("a"), "path"),
        ] {
            let entries = parse(text.as_bytes());
            let [entry] = &entries[..] else { panic!("{entries:?}") };
            assert!(entry.is(section, key), "{entry:?}");
            assert_eq!(entry.subsection.as_deref(), subsection.map(str::as_bytes));
            assert_eq!(entry.path("/h".as_ref()), Some("hooks".into()));
            assert_eq!(as_git_lists_it(&write(entries.iter())), as_git_lists_it(text.as_bytes()));
        }
    }

    #[test]
    fn a_header_ends_with_its_line() {
        let entries = parse(b"[a \"b\\\nk=v");
        assert_eq!((entries.len(), parse(&write(entries.iter()))), (1, entries));
    }

    #[test]
    fn agrees_with_git() {
        let entries = parse(AWKWARD.as_bytes());
        assert_eq!(entries[0].path("/h".as_ref()), Some(" a#b cd".into()));
        assert_eq!(as_git_lists_it(&write(entries.iter())), as_git_lists_it(AWKWARD.as_bytes()));
    }
}
