//! Approvals that a release stored hold in every later one. Never edit these bytes: add new ones.

use std::path::{Path, PathBuf};

use super::reader::Findings;
use super::store::Store;
use super::tier::Tier;
use crate::policy::Launcher;

const VERSION_1: &[u8] = b"vis-jail trust 1\0\
    approved:6c03b9037713961c221ee87a02b77a58c95f6137947e26cb98f14730c16253a0 /my shop/vis.yml\0\
    used /other/vis.yml\0\
    workspace /my shop\0\
    plain /data\0";
const APPROVED: &str = "\
toggles: {ignored: true}
jail: {keychain: true, limits: ~, network: {inbound_ports: [80, 443]}}
workspace: {filesystem: [{path: /café, id: docs}]}
environment: {CI: {env: CI}}
";

#[test]
fn version_1_opens_and_its_approvals_hold() {
    let state = tempfile::tempdir().unwrap();
    std::fs::write(state.path().join("trust"), VERSION_1).unwrap();
    let store = Store::read(state.path()).unwrap();

    let (file, launcher) = (Path::new("/my shop/vis.yml"), Launcher::default());
    let tier = Tier::from_text(file, APPROVED, &[], &launcher, &mut Findings::default()).unwrap();
    assert_eq!(store.approved(file), Some(&*tier.digest()));
    assert_eq!(store.files.get(Path::new("/other/vis.yml")), Some(&None));
    assert_eq!(store.workspaces, [PathBuf::from("/my shop")].into());
    assert_eq!(store.plain_folders, [PathBuf::from("/data")].into());
}
