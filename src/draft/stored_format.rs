//! A draft that a release stored opens in every later one. Never edit the fixtures: add new ones.
//!
//! The encoding has no field names, so any change to a stored type changes what these bytes mean.

use std::fs;
use std::path::Path;

use rustix::fs::FileType;

use super::node::{Base, Node};
use super::store::{Bases, Folder, Leftovers, Record};
use super::terms::Terms;
use crate::policy::files::{Access, DraftMode, FilePolicy, PathPattern, Root};
use crate::policy::{Origin, Policy, Sourced};

const PROJECT: &str = "/home/ada/shop";

fn sourced<T>(value: T) -> Sourced<T> {
    Sourced::new(value, Origin::BuiltIn)
}

/// Every variant of every stored type, and no two fields alike.
fn record() -> Record {
    let project = Path::new(PROJECT);
    let root = |(path, access, draft): (&str, _, _)| {
        sourced(Root { path: path.into(), access, draft, ..Root::default() })
    };
    let roots = [
        ("/a", Access::ReadOnly, DraftMode::NotAllowed),
        ("/b", Access::ReadWrite, DraftMode::CopyOnly),
        ("/c", Access::ReadWrite, DraftMode::CopyAndApply),
        ("/d", Access::ReadWrite, DraftMode::Shared),
    ];
    let pattern = |text| sourced(PathPattern::parse(text, project, "/home/ada".as_ref()).unwrap());
    let folders_only = PathPattern::parse_gitignore("build/", project).unwrap().unwrap();
    let files = FilePolicy {
        roots: roots.map(root).into(),
        deny_read: vec![["**/.env*", "!~/{a,b}?[!x-z][é]"].map(pattern).into()],
        deny_write: vec![vec![pattern("/deploy")], vec![sourced(folders_only)]],
        deny_read_from: vec![sourced(project.join(".ignore"))],
        config_files: vec!["/b/vis.yml".into()],
        ..FilePolicy::default()
    };
    Record {
        began: (1_700_000_000, 5),
        project: project.into(),
        layers: vec![project.into(), "/b".into()],
        terms: Terms::default().after_a_run_with(&files),
        indexes: vec![project.join(".git/index").into()],
        leftovers: Leftovers {
            staged: vec!["/b/new".into()],
            unlocked: vec![("/c".into(), 0o555)],
        },
    }
}

fn bases() -> Bases {
    let file = Node {
        kind: FileType::RegularFile,
        mode: 0o644,
        size: 300,
        identity: (1, 2),
        links: 1,
        modified: (3, 4),
        changed: (5, 6),
        is_whiteout: false,
    };
    let mut folder = Base::of(Node { kind: FileType::Directory, ..file });
    folder.may_be_gone = true;
    let all = [("/b/file", Base::of(file)), ("/b/folder", folder), ("/b/lost", Base::lost())];
    all.map(|(path, base)| (path.into(), base)).into()
}

#[test]
fn version_1_opens() {
    let state = tempfile::tempdir().unwrap();
    let place = state.path().join("drafts.v1/shop-ff0a01d53d837e70275074a42c9709b5/notes");
    fs::create_dir_all(&place).unwrap();
    fs::write(place.join("record"), include_bytes!("fixtures/record.v1")).unwrap();
    fs::write(place.join("bases"), include_bytes!("fixtures/bases.v1")).unwrap();

    let mut policy = Policy::default();
    (policy.launcher.state_dir, policy.launcher.start_dir) = (state.path().into(), PROJECT.into());
    let folder = Folder::of(&policy, "notes").unwrap();
    assert_eq!(folder.record().unwrap(), Some(record()));
    assert_eq!(folder.bases().unwrap(), bases());
}
