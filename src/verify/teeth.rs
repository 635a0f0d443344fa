//! Takes each layer of a jail away in turn, and sees the harness fail.

use std::process::Command;

use super::{Harness, Outcome};
use crate::Backend;
use crate::config::Loader;
use crate::layer::{self, Layer};

/// Each layer, and probes that nothing else makes pass.
const NOTICED_BY: &[(Layer, &[&str])] = &[
    (Layer::Covers, &["files.deny-read.read", "files.deny-write.write", "files.git-hook.write"]),
    (Layer::ReadOnlyMounts, &["files.read-only.chmod", "files.nested-root.write"]),
    (Layer::Landlock, &["files.read-only-pipe.write"]),
    (Layer::Seccomp, &["syscalls.io-uring", "syscalls.unshare-user", "terminal.type"]),
    (Layer::NetworkNamespace, &["network.loopback.direct", "network.udp"]),
    (Layer::IpcNamespace, &["ipc.memory.system-v"]),
    (Layer::EnvironmentFilter, &["environment.token", "environment.loader"]),
    (Layer::AddressCheck, &["network.address-check.http", "network.address-check.socks"]),
];

fn failed_probes() -> Vec<String> {
    let home = tempfile::tempdir().unwrap();
    let workspace = home.path().join("project");
    std::fs::create_dir(&workspace).unwrap();
    let loader = Loader::new().launcher_variables([("HOME", home.path())]).directory(workspace);
    let report = Harness::new(loader.load().unwrap()).backend(Backend::Namespaces).run().unwrap();
    let failed: Vec<_> = report.probes.iter().filter(|it| it.outcome == Outcome::Fail).collect();
    assert_eq!(report.holds(), failed.is_empty());
    failed.into_iter().map(|probe| probe.id.clone()).collect()
}

/// The switch holds for a whole process, so this test starts itself again for each layer.
#[test]
fn each_missing_layer_fails_its_probes() {
    assert!(std::env::var_os("VIS_JAIL_RIG").is_some(), "run the tests with `cargo test`");
    let failed = failed_probes();
    if let Some((_, probes)) = NOTICED_BY.iter().find(|(layer, _)| layer.is_missing()) {
        println!("failed: {failed:?}");
        return probes.iter().for_each(|id| assert!(failed.iter().any(|it| it == id), "{id}"));
    }
    assert_eq!(failed, [""; 0]);
    for (layer, _) in NOTICED_BY {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--nocapture", "each_missing_layer_fails_its_probes"]);
        let output = again.env(layer::VARIABLE, format!("{layer:?}")).output().unwrap();
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        println!("without {layer:?}:{stdout}{stderr}");
        assert!(output.status.success() && stdout.contains("failed: [\""));
    }
}
