//! Any value survives being written and read, and how a file ends its lines changes nothing.
#![no_main]

use vis_jail::fuzzing::dotenv;
use vis_jail_fuzz::spelt;

const WORDS: [&str; 8] = ["export ", "A=", "\nB=\"", "\"\n", "\r\n", " #", "\\n", "='"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = spelt(data, &WORDS);
    let lines = dotenv(&text);
    assert!(lines.is_sorted_by(|a, b| a.0 < b.0), "a line is reported twice");
    for (name, value) in lines.iter().filter_map(|(_, assignment)| assignment.as_ref()) {
        assert!(name.starts_with(|first: char| !first.is_ascii_digit()));
        assert!(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
        assert!(name.len() + value.len() < text.len());
    }

    if !text.contains(&b'\r') {
        for ending in [&b"\r\n"[..], b"\r"] {
            let saved = text.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(ending);
            assert_eq!(dotenv(&saved), lines, "line endings matter");
        }
    }

    // Whatever comes before it, even a quote that is never closed, a later line is read.
    let longer = dotenv(&[&text[..], b"\nLAST=1"].concat());
    let (last, earlier) = longer.split_last().unwrap();
    assert_eq!((earlier, &last.1), (&lines[..], &Some(("LAST".into(), b"1".into()))));

    let escaped = text.iter().flat_map(|&byte| match byte {
        b'"' | b'\\' => vec![b'\\', byte],
        b'\r' => br"\r".into(),
        _ => vec![byte],
    });
    let written: Vec<u8> =
        b"export A = \"".iter().copied().chain(escaped).chain(*b"\" # c").collect();
    assert_eq!(dotenv(&written), [(1, Some(("A".into(), text)))]);
});
