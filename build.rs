//! Does at build time what would slow every launch.

use std::collections::BTreeMap;
use std::path::Path;

#[path = "src/plan/profiles/format.rs"]
mod format;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    order_functions()?;
    tabulate_profiles()
}

/// A launch runs a tenth of the code. Side by side, it takes fewer page faults and less memory.
fn order_functions() -> std::io::Result<()> {
    const SCRIPT: &str = "profiles/launch-order.ld";
    println!("cargo::rerun-if-changed={SCRIPT}");
    let setting = |name| std::env::var(name).unwrap_or_default();
    // The default linkers read such a script. mold and gold do not.
    let has_own_linker = setting("CARGO_ENCODED_RUSTFLAGS").contains("link")
        || !(setting("RUSTC_LINKER") + &setting("MOLD_PATH")).is_empty();
    if setting("PROFILE") == "release"
        && setting("CARGO_CFG_TARGET_OS") == "linux"
        && !has_own_linker
    {
        println!("cargo::rustc-link-arg-bins=-T{}", std::path::absolute(SCRIPT)?.display());
    }
    Ok(())
}

/// Turns the toolchain profiles into a table, so that a launch parses no YAML for them.
fn tabulate_profiles() -> Result<(), Box<dyn std::error::Error>> {
    const SOURCE: &str = "profiles/toolchains.yml";
    println!("cargo::rerun-if-changed={SOURCE}");
    let profiles: BTreeMap<String, format::Profile> =
        serde_saphyr::from_str(&std::fs::read_to_string(SOURCE)?)?;
    let table = Path::new(&std::env::var("OUT_DIR")?).join("toolchains.bin");
    Ok(std::fs::write(table, postcard::to_vec(&profiles)?)?)
}
