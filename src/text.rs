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
