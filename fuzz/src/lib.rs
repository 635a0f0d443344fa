//! What several targets share.

/// Reads the highest bytes as `words`, so that a fuzzer stumbles on a syntax's keywords.
pub fn spelt(data: &[u8], words: &[&str]) -> Vec<u8> {
    let mut text = Vec::new();
    for &byte in data {
        match words.get(usize::from(!byte)) {
            Some(word) => text.extend(word.as_bytes()),
            None => text.push(byte),
        }
    }
    text
}

/// Like [`spelt`], for parsers that take only UTF-8.
pub fn spelt_text(data: &[u8], words: &[&str]) -> String {
    String::from_utf8_lossy(&spelt(data, words)).into_owned()
}

/// Characters that wildcards give a meaning to, and some that take several bytes or have a case.
pub const WILDCARD_WORDS: [&str; 14] =
    ["*", "?", "[a-c]", "[!a]", "[", "]", "{a,b}", "{", ",", "}", "\\", "é", "🦀", "aB"];
