//! Request paths: one reading of each, and the patterns that match it.

use percent_encoding::percent_decode_str;

/// A path with no dot segments or empty segments left in it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct NormalPath {
    /// What patterns are matched against.
    pub decoded: String,
    /// The same segments as the client encoded them, which is what is sent on.
    pub encoded: String,
}

impl NormalPath {
    /// Fails, with the cause, if servers are known to read the path in different ways.
    pub fn parse(path: &str) -> Result<Self, &'static str> {
        let mut segments = Vec::new();
        let mut ends_in_slash = false;
        for encoded in path.strip_prefix('/').ok_or("no leading slash")?.split('/') {
            let decoded = percent_decode_str(encoded).decode_utf8().or(Err("invalid UTF-8"))?;
            ends_in_slash = matches!(&*decoded, "" | "." | "..");
            if decoded == ".." {
                segments.pop().ok_or("a `..` above the root")?;
            } else if !ends_in_slash {
                check_segment(&decoded)?;
                segments.push((decoded, encoded));
            }
        }
        if ends_in_slash {
            segments.push(("".into(), ""));
        }
        Ok(Self {
            decoded: segments.iter().flat_map(|(decoded, _)| ["/", decoded]).collect(),
            encoded: segments.iter().flat_map(|(_, encoded)| ["/", encoded]).collect(),
        })
    }
}

fn check_segment(decoded: &str) -> Result<(), &'static str> {
    let decoded_again = percent_decode_str(decoded).decode_utf8_lossy();
    // Some servers drop `;parameters` or trailing spaces before they resolve dots.
    let stem = decoded.split(';').next().unwrap_or_default();
    if decoded.contains('/') {
        Err("an encoded slash")
    } else if decoded.contains('\\') {
        Err("a backslash")
    } else if decoded.contains(char::is_control) {
        Err("a control character")
    } else if decoded.contains(['?', '#']) {
        Err("an encoded `?` or `#`")
    } else if decoded_again != decoded || decoded.contains("%u") {
        Err("double encoding")
    } else if stem.trim_matches(['.', ' ']).is_empty() && stem != "..." {
        Err("a disguised dot segment")
    } else {
        Ok(())
    }
}

/// A path in which `*` stays in one segment and `**` crosses them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PathGlob(pub String);

impl PathGlob {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.contains(['?', '#']) {
            return Err(format!("{text:?} has a query, but paths are matched without theirs"));
        }
        match NormalPath::parse(text) {
            Ok(path) => Ok(Self(path.decoded)),
            Err(_) if text == "**" => Ok(Self("/**".into())),
            Err(_) if !text.starts_with('/') => {
                Err(format!("{text:?} is not a path; start it with a slash, as in \"/repos/**\""))
            }
            Err(cause) => Err(format!("{text:?} could never match, since it has {cause}")),
        }
    }

    /// Takes time in proportion to the two lengths multiplied, whatever the input.
    pub fn matches(&self, path: &str) -> bool {
        let path = path.as_bytes();
        // `reached[n]`: the pattern so far can match the first n bytes of the path.
        let mut reached = vec![false; path.len() + 1];
        reached[0] = true;
        let mut pattern = self.0.as_bytes();
        while let [first, rest @ ..] = pattern {
            pattern = match pattern {
                // Whole segments, or none at all.
                [b'/', b'*', b'*', rest @ ..] if matches!(rest, [] | [b'/', ..]) => {
                    let start = (0..path.len()).find(|&at| reached[at] && path[at] == b'/');
                    start.inspect(|&start| reached[start..].fill(true));
                    rest
                }
                [b'*', ..] => {
                    let crosses = rest.first() == Some(&b'*');
                    for (at, &byte) in path.iter().enumerate() {
                        reached[at + 1] |= reached[at] && (crosses || byte != b'/');
                    }
                    &rest[usize::from(crosses)..]
                }
                _ => {
                    for (at, byte) in path.iter().enumerate().rev() {
                        reached[at + 1] = reached[at] && byte == first;
                    }
                    reached[0] = false;
                    rest
                }
            };
        }
        reached[path.len()]
    }

    /// Whether every path of `other` is surely one of ours. It may say no to a true case.
    pub fn covers(&self, other: &Self) -> bool {
        let under = |prefix: &str| !prefix.contains('*') && self.matches(&other.0);
        self == other
            || (!other.0.contains("**") && self.matches(&other.0))
            || self.0.strip_suffix("/**").is_some_and(under)
    }
}
