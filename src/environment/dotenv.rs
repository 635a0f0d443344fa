//! The dotenv syntax. Values stay bytes, and `$` is never expanded.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use crate::policy::environment::is_name;

/// The kernel refuses to start a program with a longer variable.
const MAX_ASSIGNMENT: usize = 128 * 1024 - 2;

pub(super) struct Assignment {
    pub name: String,
    pub value: OsString,
    pub line: u32,
}

/// Each assignment in order, or the line number of a bad one and what is wrong with it.
pub(super) fn parse(bytes: &[u8]) -> Parser<'_> {
    Parser { rest: bytes, line: 1, never_closed: Vec::new() }
}

pub(super) struct Parser<'a> {
    rest: &'a [u8],
    line: u32,
    /// Quotes that the rest of the file does not close, so that it is searched only once.
    never_closed: Vec<u8>,
}

impl Iterator for Parser<'_> {
    type Item = Result<Assignment, (u32, &'static str)>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            let line = self.line;
            self.skip_blanks();
            let found = (!self.at_comment_or_end()).then(|| self.assignment(line));
            self.take_while(|byte| !is_line_end(byte));
            self.end_line();
            if let Some(found) = found {
                return Some(found.map_err(|why| (line, why)));
            }
        }
        None
    }
}

impl<'a> Parser<'a> {
    fn assignment(&mut self, line: u32) -> Result<Assignment, &'static str> {
        let mut name = self.word();
        if name == b"export" && !self.rest.starts_with(b"=") {
            name = self.word();
        }
        let name = str::from_utf8(name).ok().filter(|name| is_name(name));
        let (Some(name), Some(rest)) = (name, self.rest.strip_prefix(b"=")) else {
            return Err("it is not NAME=value");
        };
        self.rest = rest;
        let spaced = self.skip_blanks();
        let value = match self.rest.first() {
            Some(&quote @ (b'"' | b'\'' | b'`')) => self.quoted(quote)?,
            Some(b'#') if spaced => Vec::new(),
            _ => self.bare(),
        };
        if name.len() + value.len() > MAX_ASSIGNMENT {
            return Err("its value is longer than the limit of 128 KiB");
        }
        Ok(Assignment { name: name.to_owned(), value: OsString::from_vec(value), line })
    }

    /// Up to the end of the line, or a `#` after a blank.
    fn bare(&mut self) -> Vec<u8> {
        let text = self.take_while(|byte| !is_line_end(byte));
        let comment = text.windows(2).position(|two| is_blank(two[0]) && two[1] == b'#');
        text[..comment.unwrap_or(text.len())].trim_ascii_end().to_vec()
    }

    /// Only double quotes have escapes.
    fn quoted(&mut self, quote: u8) -> Result<Vec<u8>, &'static str> {
        let (rest, line) = (self.rest, self.line);
        let value = (!self.never_closed.contains(&quote)).then(|| self.until_closing(quote));
        let why = match value.flatten() {
            Some(value) => {
                self.skip_blanks();
                if self.at_comment_or_end() {
                    return Ok(value);
                }
                "its quote is not closed at the end of a line"
            }
            None => {
                self.never_closed.push(quote);
                "its quote is never closed"
            }
        };
        // A stray quote costs its own line, not the ones up to the next quote.
        (self.rest, self.line) = (rest, line);
        Err(why)
    }

    fn until_closing(&mut self, quote: u8) -> Option<Vec<u8>> {
        self.rest = &self.rest[1..];
        let mut value = Vec::new();
        loop {
            if self.end_line() {
                value.push(b'\n');
                continue;
            }
            let (byte, length) = match *self.rest {
                [b'\\', b'n', ..] if quote == b'"' => (b'\n', 2),
                [b'\\', b'r', ..] if quote == b'"' => (b'\r', 2),
                [b'\\', b't', ..] if quote == b'"' => (b'\t', 2),
                [b'\\', byte @ (b'"' | b'\\' | b'$'), ..] if quote == b'"' => (byte, 2),
                [byte, ..] => (byte, 1),
                [] => return None,
            };
            self.rest = &self.rest[length..];
            if byte == quote && length == 1 {
                return Some(value);
            }
            value.push(byte);
        }
    }

    fn word(&mut self) -> &'a [u8] {
        let word = self.take_while(|byte| byte != b'=' && !byte.is_ascii_whitespace());
        self.skip_blanks();
        word
    }

    fn at_comment_or_end(&self) -> bool {
        self.rest.first().is_none_or(|&byte| byte == b'#' || is_line_end(byte))
    }

    fn skip_blanks(&mut self) -> bool {
        !self.take_while(is_blank).is_empty()
    }

    fn end_line(&mut self) -> bool {
        let ([b'\r', b'\n', rest @ ..] | [b'\r' | b'\n', rest @ ..]) = self.rest else {
            return false;
        };
        (self.rest, self.line) = (rest, self.line + 1);
        true
    }

    fn take_while(&mut self, keep: impl Fn(u8) -> bool) -> &'a [u8] {
        let end = self.rest.iter().position(|&byte| !keep(byte)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `line:NAME=value` for an assignment, and `line!` for a bad line.
    fn parsed(text: &str) -> Vec<String> {
        let show = |item| match item {
            Ok(Assignment { name, value, line }) => format!("{line}:{name}={}", value.display()),
            Err((line, _)) => format!("{line}!"),
        };
        parse(text.as_bytes()).map(show).collect()
    }

    #[test]
    fn reads_each_form() {
        for (text, value) in [
            ("A=b c", "b c"),
            ("  export \tA = b  # note", "b"),
            ("A=b#c", "b#c"),
            ("A=#fff", "#fff"),
            ("A= # note", ""),
            ("A=x=y==", "x=y=="),
            ("A=$HOME ${HOME} $(id)", "$HOME ${HOME} $(id)"),
            (r#"A="a \"b\"\n\\ # c" # note"#, "a \"b\"\n\\ # c"),
            (r"A='a\n\'", r"a\n\"),
            (r#"A="C:\Users""#, r"C:\Users"),
            ("A=\"one\r\ntwo\"\r\n", "one\ntwo"),
            ("A=it's", "it's"),
        ] {
            assert_eq!(parsed(text), [format!("1:A={value}")], "{text}");
        }
    }

    #[test]
    fn a_bad_line_costs_only_itself() {
        let text = "# c\n\nnonsense\nA=\"open\nB=\"two\nlines\"\r1X=y\nexport=1\nC='open\nD=d";
        assert_eq!(
            parsed(text),
            ["3!", "4!", "5:B=two\nlines", "7!", "8:export=1", "9!", "10:D=d"]
        );
    }
}
