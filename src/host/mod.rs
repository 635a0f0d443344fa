//! Looks at the host's files, where a jail may have been. It knows nothing of configs or plans.

pub(crate) mod ground;
pub(crate) mod hostile;
pub(crate) mod mounts;
pub(crate) mod resolve;
pub(crate) mod text_file;
