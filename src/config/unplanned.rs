//! Refuses what needs the plan, until there is one.
use crate::policy::{Launcher, Policy};
use std::path::Path;

pub(crate) mod profiles {
    pub(crate) fn hosts(_: &str, _: &super::Launcher) -> Result<Vec<String>, String> {
        Err("profiles are not built yet".into())
    }
    pub(crate) fn widens(_: &str, _: &super::Launcher) -> Option<String> {
        None
    }
}
pub(crate) struct Plan {
    pub variables: Vec<(std::ffi::OsString, std::ffi::OsString)>,
}
impl Plan {
    pub fn new(_: &Policy, _: &crate::events::Observer) -> Result<Self, crate::Error> {
        Ok(Self { variables: Vec::new() })
    }
    pub fn can_read(&self, _: &Path) -> bool {
        false
    }
    pub fn can_write(&self, _: &Path) -> bool {
        true
    }
}
