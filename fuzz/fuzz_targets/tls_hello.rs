//! A server name that a TLS server would act on is one that the proxy saw, however it is sent.
#![no_main]

use vis_jail::fuzzing::opening;

#[derive(Debug, arbitrary::Arbitrary)]
struct Hello {
    name: [u8; 3],
    record_size: u8,
    /// Places in the records, and the bytes to put there.
    damage: Vec<(u8, u8)>,
    extensions: Vec<(u8, Vec<u8>)>,
    /// Sent alone, and after the hello.
    junk: Vec<u8>,
}

fn counted(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - width..], bytes].concat()
}

fn records(hello: &Hello, name: &str) -> Vec<u8> {
    let extension = |kind: u8, data: &[u8]| [&[0, kind][..], &counted(2, data)].concat();
    let others = hello.extensions.iter().map(|(kind, data)| extension(*kind, data));
    let names = counted(2, &[&[0][..], &counted(2, name.as_bytes())].concat());
    let needed = [extension(13, &[0, 2, 4, 3]), extension(0, &names)];
    let extensions = counted(2, &others.chain(needed).collect::<Vec<_>>().concat());
    let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0xc0, 0x2b, 1, 0], &extensions].concat();
    let message = [&[1][..], &counted(3, &body)].concat();
    let size = if hello.record_size == 0 { 1 << 14 } else { hello.record_size.into() };
    message.chunks(size).flat_map(|part| [&[22, 3, 1][..], &counted(2, part)].concat()).collect()
}

fn name_that_rustls_reads(mut bytes: &[u8]) -> Option<String> {
    let mut server = rustls::server::Acceptor::default();
    while server.read_tls(&mut bytes).ok()? > 0 {
        if let Some(accepted) = server.accept().ok()? {
            return accepted.client_hello().server_name().map(Into::into);
        }
    }
    None
}

fn check(bytes: &[u8]) {
    let seen = opening(bytes, false);
    if let Some(name) = name_that_rustls_reads(bytes) {
        // The proxy decides on the first bytes that tell it anything.
        let first = (0..=bytes.len()).find_map(|cut| opening(&bytes[..cut], false));
        let is_the_name =
            |it: &String| it.trim_end_matches('.').eq_ignore_ascii_case(name.trim_end_matches('.'));
        match first.expect("still waiting after a whole hello") {
            (_, Some(names)) => {
                assert!(names.iter().any(is_the_name), "{name} is not in {names:?}")
            }
            (kind, None) => assert_eq!(kind, "BrokenTls", "{name} got past"),
        }
    }
    if seen.as_ref().is_some_and(|(_, names)| names.is_some()) {
        assert_eq!(opening(&[bytes, b"\x16\x03more"].concat(), false), seen);
        assert_eq!(opening(bytes, true), seen);
    } else {
        opening(bytes, true);
    }
}

libfuzzer_sys::fuzz_target!(|hello: Hello| {
    check(&hello.junk);
    let name =
        format!("{}.test", String::from_iter(hello.name.map(|it| char::from(b'a' + it % 26))));
    let mut bytes = records(&hello, &name);
    if hello.extensions.is_empty() {
        assert_eq!(name_that_rustls_reads(&bytes).as_ref(), Some(&name), "the oracle is blind");
        assert_eq!(opening(&bytes, false).unwrap().1.unwrap(), [name]);
    }
    bytes.extend(&hello.junk);
    for &(place, byte) in &hello.damage {
        let place = usize::from(place) % bytes.len();
        bytes[place] = byte;
    }
    check(&bytes);
});
