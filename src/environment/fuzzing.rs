use std::os::unix::ffi::OsStringExt;

/// The number of each line that says something, with its name and value unless it is a bad one.
pub fn dotenv(bytes: &[u8]) -> Vec<(u32, Option<(String, Vec<u8>)>)> {
    let lines = super::dotenv::parse(bytes).map(|line| match line {
        Ok(it) => (it.line, Some((it.name, it.value.into_vec()))),
        Err((line, _)) => (line, None),
    });
    lines.collect()
}
