//! The rig itself: every other test relies on it.

use crate::rig::Project;

#[test]
fn tests_run_unprivileged() {
    let project = Project::new();
    assert_eq!(project.unjailed("id -un").ok(), "tester");
    project.unjailed("grep CapEff /proc/self/status").prints("0000000000000000");
}
