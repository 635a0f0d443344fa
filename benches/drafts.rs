//! What a draft costs: at launch, while files are worked on, and to review and apply.
//!
//! `cargo bench --bench drafts`

#[path = "../tests/rig/mod.rs"]
mod rig;
mod timing;

use std::time::Duration;

use rig::{Finish, Project};
use timing::{medians, row, time, tree};

fn main() {
    let (small, mut large) = (tree(1_000), tree(100_000));
    for backend in ["bwrap", "namespaces"] {
        large.backend = backend;
        launches(&large);
    }
    work(&large);
    for changed in [10, 1_000] {
        let [diff, apply] = review(&small, changed);
        let [large_diff, large_apply] = review(&large, changed);
        row(&format!("diff of {changed} files, in 100,000"), large_diff, ("that in 1,000", diff));
        row(
            &format!("apply of {changed} files, in 100,000"),
            large_apply,
            ("that in 1,000", apply),
        );
    }
    let ([diff, apply], [tenth_diff, tenth_apply]) =
        (review(&large, 10_000), review(&large, 1_000));
    row("diff of 10,000 files", diff, ("1,000 files", tenth_diff));
    row("apply of 10,000 files", apply, ("1,000 files", tenth_apply));
}

fn discard(project: &Project, name: &str) {
    project.vis_jail(&["draft", "discard", name]).outcome();
}

fn launches(project: &Project) {
    let launch = |flags: &[&str]| {
        // The kernel is still taking the last jail down.
        std::thread::sleep(Duration::from_millis(20));
        time(project.run(&[flags, &["/bin/true"]].concat()))
    };
    let fresh = || {
        discard(project, "new");
        launch(&["--draft", "new"])
    };
    let install = "mkdir -p node_modules && cp -r package_1 node_modules";
    project.jailed_with(&["--draft", "full"], install).ok();
    rustix::fs::sync();
    let [plain, new, empty, full] = medians(
        61,
        [&|| launch(&[]), &fresh, &|| launch(&["--draft", "old"]), &|| {
            launch(&["--draft", "full"])
        }],
    );
    let (backend, plain) = (project.backend, ("a plain launch", plain));
    row(&format!("{backend}: a new draft"), new, plain);
    row(&format!("{backend}: a draft continued"), empty, plain);
    row(&format!("{backend}: one that holds 10,000 files"), full, plain);
}

fn work(project: &Project) {
    for (what, script) in [
        ("grep of 100,000 files", "! grep -r absent package_*"),
        ("copying and removing 10,000 files", "cp -r package_1 copy && rm -r copy"),
    ] {
        let plain = || time(project.run(&["-c", script]));
        let [plain, drafted] =
            medians(3, [&plain, &|| time(project.run(&["--draft", "old", "-c", script]))]);
        row(what, drafted, ("a plain jail", plain));
    }
}

/// The times of the diff and of the apply of a draft that edits this many files.
fn review(project: &Project, files: usize) -> [f64; 2] {
    let script = format!("find package_0 -type f | head -{files} | xargs sed -i '$a more'");
    let diff = || {
        project.jailed_with(&["--draft", "edit"], &script).ok();
        rustix::fs::sync();
        time(project.vis_jail(&["draft", "diff", "edit"]))
    };
    medians(5, [&diff, &|| time(project.vis_jail(&["draft", "apply", "edit"]))])
}
