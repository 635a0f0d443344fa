//! We read a config as the installed git does, and write it back without changing it.
#![no_main]

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::process::{Command, Stdio};

use vis_jail::fuzzing::git_config;
use vis_jail_fuzz::spelt;

const WORDS: [&str; 12] = [
    "[core]",
    "[includeIf \"",
    "\"]",
    "[a",
    " \"",
    "]k=",
    "\nhooksPath = ",
    "\nk",
    "\r\n",
    "\\\n",
    "\\\"",
    "\u{feff}",
];

/// `None` if git refuses the file.
fn as_git_lists_it(content: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut git = Command::new("git");
    git.args(["config", "--list", "-z", "--no-includes", "--file", "-"]).current_dir("/");
    git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut git = git.spawn().unwrap();
    git.stdin.take().unwrap().write_all(content).ok();
    let output = git.wait_with_output().unwrap();
    let entries = output.stdout.split_inclusive(|&byte| byte == 0);
    output.status.success().then(|| entries.map(|it| it[..it.len() - 1].into()).collect())
}

/// Git acts on no entry without a section or a valid key. Before 2.45, it turned each unquoted blank
/// into a space.
fn comparable(entry: &[u8]) -> Option<String> {
    let entry =
        String::from_iter(entry.iter().map(|&it| char::from(it))).replace(['\t', '\r'], " ");
    let (name, value) = entry.split_once('\n').unwrap_or((&entry, "(none)"));
    let (header, key) = name.rsplit_once('.').filter(|_| !name.starts_with('.'))?;
    let is_valid = key.starts_with(|first: char| first.is_ascii_alphabetic())
        && key.len() < 64
        && key.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    is_valid.then(|| format!("{header}.{} = {value}", key.to_lowercase()))
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let content = spelt(&data[..data.len().min(200)], &WORDS);
    let (entries, written) = git_config(&content);
    assert_eq!(git_config(&written).0, entries);

    // Starting git takes as long as a hundred runs without it.
    let is_sampled = BuildHasherDefault::<DefaultHasher>::new().hash_one(data) % 8 == 0;
    if is_sampled && let Some(expected) = as_git_lists_it(&content) {
        let [ours, theirs] = [entries, expected]
            .map(|all| Vec::from_iter(all.iter().filter_map(|it| comparable(it))));
        assert_eq!(ours, theirs, "{}", content.escape_ascii());
    }
});
