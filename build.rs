//! Turns the toolchain profiles into a table, so that a launch parses no YAML for them.

use std::collections::BTreeMap;
use std::path::Path;

#[path = "src/plan/profiles/format.rs"]
mod format;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const SOURCE: &str = "profiles/toolchains.yml";
    println!("cargo::rerun-if-changed={SOURCE}");
    let profiles: BTreeMap<String, format::Profile> =
        serde_saphyr::from_str(&std::fs::read_to_string(SOURCE)?)?;
    let table = Path::new(&std::env::var("OUT_DIR")?).join("toolchains.bin");
    Ok(std::fs::write(table, postcard::to_stdvec(&profiles)?)?)
}
