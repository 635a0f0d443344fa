//! Which hosts, ports and requests may be reached.

/// The network rules as decided.
#[derive(Clone, Debug, Default)]
pub struct NetworkPolicy {}
