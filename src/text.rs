//! Keeps untrusted text inert where people read it.

use std::fmt::Display;

/// Escapes the characters that a terminal would act on, or that would reorder or break the line.
pub fn printable(text: impl Display) -> String {
    let mut inert = String::new();
    for character in text.to_string().chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders {
            inert.extend(character.escape_default());
        } else {
            inert.push(character);
        }
    }
    inert
}

/// Text as one word that can be pasted into a shell.
pub fn shell_word(text: impl AsRef<std::ffi::OsStr>) -> String {
    let text = text.as_ref().to_string_lossy();
    let is_plain = |character: char| character.is_alphanumeric() || "/._-+@:".contains(character);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    match printable(&text) == text {
        true => format!("'{}'", text.replace('\'', r"'\''")),
        false => {
            let escape = |byte: u8| std::ascii::escape_default(byte).to_string();
            format!("$'{}'", text.bytes().map(escape).collect::<String>())
        }
    }
}

/// Serde for paths as raw bytes, since file names need not be UTF-8.
pub(crate) mod path_bytes {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(crate) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(from).map(PathBuf::from)
    }
}
