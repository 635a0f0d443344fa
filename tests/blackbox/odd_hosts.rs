//! Hosts with mounts or filters of their own, each imitated in a namespace of the test's.

use crate::rig::{Finish, Outcome, Project, binary};

crate::on_namespace_backends!(
    the_resolver_stays_when_the_host_saves_its_own,
    a_writable_mount_in_a_read_only_one_is_denied_too,
);
crate::on_every_backend!(another_seccomp_listener_is_named);

/// Runs `script` as the user, with `$RUN` for the command, after `mounts` as root.
fn on_a_host(project: &Project, mounts: &str, script: &str) -> Outcome {
    let as_user = "exec unshare --map-user 4242 --map-group 4242 sh -c \"$0\"";
    let mut command = project.command("unshare");
    command.args(["-Urm", "sh", "-c", &format!("{mounts} && {as_user}"), script]);
    let run = format!("{} run --backend {}", binary().display(), project.backend);
    command.env("RUN", run).outcome()
}

fn the_resolver_stays_when_the_host_saves_its_own(project: &Project) {
    project.unjailed("cp -dR /etc ../etc; rm ../etc/resolv.conf").ok();
    let until = |test: &str| format!("for _ in $(seq 3000); do {test} && break; sleep 0.01; done");
    let (file, rename) = ("touch ../etc/resolv.conf", "mv /etc/new /etc/resolv.conf");
    for (at_first, save) in [
        (file, rename),
        (file, "sleep 0.1; mv /etc/resolv.conf /etc/old; cp /etc/new /etc/resolv.conf"),
        (file, "rm /etc/resolv.conf; sleep 0.1; cp /etc/new /etc/resolv.conf"),
        ("ln -sf /run/resolver/stub.conf ../etc/resolv.conf", rename),
    ] {
        let mounts = &format!("{at_first} && mount --bind ../etc /etc");
        let inside = format!(
            "touch started; {}; {}; cat /etc/resolv.conf",
            until("test -e saved"),
            until("grep -qs 127.0.0.53 /etc/resolv.conf"),
        );
        let script = format!(
            "rm -f started saved; $RUN -c '{inside}' & {}; echo nameserver 192.0.2.1 >/etc/new; {save}; touch saved; wait; cat /etc/resolv.conf",
            until("test -e started"),
        );
        on_a_host(project, mounts, &script).prints("nameserver 127.0.0.53").prints("192.0.2.1");
    }
}

fn a_writable_mount_in_a_read_only_one_is_denied_too(project: &Project) {
    project.global_config("jail: {filesystem: {deny_write: [data]}}");
    let mounts =
        "mkdir -p data/out && mount --bind -o ro data data && mount -t tmpfs none data/out";
    let script = "touch data/out/host; $RUN -c 'echo started; touch data/out/jail'; ls data/out";
    assert_eq!(on_a_host(project, mounts, script).ok(), "started\nhost");
}

fn another_seccomp_listener_is_named(project: &Project) {
    let program = format!(
        "import ctypes, struct, subprocess, sys
libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
libc.prctl({}, 1, 0, 0, 0)
assert libc.syscall({}, 1, {}, struct.pack('HP', 1, ctypes.addressof(allow))) > 0
sys.exit(subprocess.call(sys.argv[1:]))",
        libc::PR_SET_NO_NEW_PRIVS,
        libc::SYS_seccomp,
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
    );
    let mut command = project.command("python3");
    command.args(["-c", &program]).arg(binary()).args([
        "run",
        "--backend",
        project.backend,
        "true",
    ]);
    command.outcome().exits(125).says("another seccomp listener").says("networkingMode=nat");
}
