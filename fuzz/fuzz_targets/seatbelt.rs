//! A path stays data in a profile, and a pattern's expression errs only on the side of denying.
#![no_main]

use std::os::unix::ffi::OsStrExt;

use vis_jail::fuzzing::{seatbelt_expressions, seatbelt_profile, wildcard};
use vis_jail_fuzz::{WILDCARD_WORDS, spelt, spelt_text};

/// Reads a profile as Scheme does, into its text outside strings and the value of each `literal`.
fn read(profile: &str) -> (String, Vec<Vec<u8>>) {
    let (mut outside, mut values) = (String::new(), Vec::new());
    let mut bytes = profile.bytes();
    while let Some(byte) = bytes.next() {
        if byte != b'"' {
            outside.push(byte.into());
            values.extend(outside.ends_with("(literal").then(Vec::new));
            continue;
        }
        let mut next = || bytes.next().filter(|it| (b' '..=b'~').contains(it)).unwrap();
        let string = std::iter::from_fn(|| match next() {
            b'"' => None,
            b'\\' => match next() {
                b'x' => u8::from_str_radix(str::from_utf8(&[next(), next()]).unwrap(), 16).ok(),
                escaped @ (b'"' | b'\\') => Some(escaped),
                other => panic!("the escape {other}"),
            },
            plain => Some(plain),
        });
        let string: Vec<u8> = string.collect();
        assert!(string.len() < 1024, "too long for Seatbelt's reader");
        values.last_mut().unwrap().extend(string);
    }
    (outside, values)
}

fn check_quoting(paths: &[Vec<u8>]) {
    let (rendered, (text, parameters)) = seatbelt_profile(paths);
    let ((outside, values), (skeleton, names)) = (read(&rendered), read(&text));
    assert_eq!(values, paths);
    let lookup = |name: &Vec<u8>| {
        let prefix = [&name[..], b"="].concat();
        parameters.iter().find_map(|it| it.as_bytes().strip_prefix(&prefix[..])).unwrap()
    };
    assert_eq!(names.iter().map(lookup).collect::<Vec<_>>(), paths);
    for word in [outside, skeleton].iter().flat_map(|text| text.split(['(', ')', ' ', '\n'])) {
        assert!(["", "deny", "file-read*", "literal", "param", "string-append"].contains(&word));
    }
}

fn check_expressions(pattern: &str, name: &str) {
    let Some(expressions) = seatbelt_expressions(pattern) else { return };
    let matches = wildcard(pattern, true).unwrap()(name.as_bytes());
    let [excepted, denied] = expressions.map(|expression| {
        // `&&` and `~~` in brackets are operators only in this library's dialect.
        let spell = |&byte: &u8| match byte {
            b'&' | b'~' | 0x80.. => format!("\\x{byte:02x}"),
            _ => char::from(byte).into(),
        };
        let expression = format!("(?-u){}", expression.iter().map(spell).collect::<String>());
        regex::bytes::Regex::new(&expression).unwrap().is_match(format!("/{name}").as_bytes())
    });
    assert!(excepted <= matches && matches <= denied, "{pattern:?} and {name:?}");
    if name.is_ascii() {
        assert_eq!(excepted, matches, "{pattern:?} and {name:?}");
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = spelt_text(data, &WILDCARD_WORDS);
    match text.split('/').collect::<Vec<_>>()[..] {
        [pattern, name] if text.len() < 60 && !text.contains('\0') && !name.is_empty() => {
            check_expressions(pattern, name);
        }
        _ => {
            let bytes = spelt(data, &["\") (allow default) (\"", &"long".repeat(249)]);
            check_quoting(&bytes.split(|&byte| byte == 0).map(Into::into).collect::<Vec<_>>());
        }
    }
});
