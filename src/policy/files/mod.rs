//! What may be read, written and run.

/// The file rules as decided, before they meet a host.
#[derive(Clone, Debug, Default)]
pub struct FilePolicy {}
