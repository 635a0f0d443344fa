use super::git::config::{self, Entry};

/// A git config's entries, each as `git config --list -z` prints it, and as they are written back.
pub fn git_config(content: &[u8]) -> (Vec<Vec<u8>>, Vec<u8>) {
    let listed = |Entry { section, subsection, key, value }: &Entry| {
        let subsection = subsection.as_ref().map(|it| [it, &b"."[..]].concat()).unwrap_or_default();
        let value = value.as_ref().map(|it| [&b"\n"[..], it].concat()).unwrap_or_default();
        [section.as_bytes(), b".", &subsection, key.as_bytes(), &value].concat()
    };
    let entries = config::parse(content);
    (entries.iter().map(listed).collect(), config::write(entries.iter()))
}
