//! Where things really are, in a jail whose backend could not mount them at their usual paths.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::plan::relocate::redirect;
use crate::policy::environment::{Variables, set_variable};

pub(crate) struct Moved {
    /// They replace the plan's.
    pub(super) variables: Variables,
    /// Each supplied file's usual path, and its real one.
    pub(super) files: Vec<(PathBuf, PathBuf)>,
    pub(super) java_options: OsString,
}

impl Moved {
    /// Corrects the plan's variables, and those that the jail itself sets.
    pub(crate) fn apply(self, planned: &mut Variables, own: &mut Variables) {
        *planned = self.variables;
        for (usual, real) in &self.files {
            redirect(own, usual, real);
        }
        if !self.java_options.is_empty() {
            set_variable(own, "JAVA_TOOL_OPTIONS", self.java_options);
        }
    }
}
