//! Cargo's settings above the project, which this backend alone lets commands read.

use std::os::unix::fs::symlink;

use super::project;
use crate::rig::Finish;

#[test]
fn why_names_the_grant() {
    let project = project();
    let file = project.write("~/.cargo/config.toml", "[build]\n");
    let (cat, why) = (format!("cat {}", file.display()), ["why", "read", file.to_str().unwrap()]);
    project.jailed(&cat).ok();
    project.vis_jail(&why).outcome().prints("the landlock backend");

    project.write(&file, "[registry]\ntoken = \"hunter2\"\n");
    project.contained(&cat);
    assert!(!project.vis_jail(&why).outcome().exits(1).stdout.contains("landlock"));
}

#[test]
fn only_the_users_own_link_is_followed() {
    let mut project = project();
    let diary = project.write("~/diary", "dear diary");
    let cat = format!("cat {}", diary.display());
    // A repository can make its own subfolder the workspace, and so lie above it.
    project.write("inner/vis.yml", "");
    for folder in [".cargo", "~/.cargo"] {
        std::fs::create_dir(project.path(folder)).unwrap();
    }
    symlink(&diary, project.path(".cargo/config.toml")).unwrap();
    project.workspace.push("inner");
    project.contained(&cat);

    symlink(&diary, project.path("~/.cargo/config.toml")).unwrap();
    project.jailed(&cat).ok();
}
