//! The `vis-jail` command. It uses the library's public API alone.

fn main() {}
