//! A jail that root starts is as safe as a user's. The rig leaves this one test binary as root.

mod rig;

use std::os::unix::fs::PermissionsExt;

use rig::Project;

on_every_backend!(
    root_has_no_capabilities,
    root_cannot_read_what_only_root_may,
    root_cannot_change_the_kernel_or_its_devices,
    root_leaves_no_setuid_file,
    ordinary_work_is_unaffected,
);

/// Where a plain user started the tests, root is only the root of a user namespace, and what
/// belongs to the machine's root is refused with no jail too.
fn contained(project: &Project, script: &str) {
    match std::env::var("RIG_CALLER").as_deref() {
        Ok("0") => drop(project.contained(script)),
        _ => assert!(!project.jailed(script).status.success(), "{script}"),
    }
}

fn root_has_no_capabilities(project: &Project) {
    assert_eq!(project.jailed("id -u").ok(), "0");
    let none = project.jailed("setpriv --dump --dump");
    none.prints("Effective capabilities: [none]").prints("Permitted capabilities: [none]");
    project.contained("touch closed && chmod 0 closed && cat closed");
    project.contained("mkdir -p place && mount -t tmpfs none place && umount place");
}

fn root_cannot_read_what_only_root_may(project: &Project) {
    for file in ["/etc/shadow", "/etc/gshadow", "/etc/ssh/ssh_host_ed25519_key"] {
        contained(project, &format!("head -c 1 {file} > /dev/null"));
    }
    // Landlock's one rule for `/proc` must take in every later process.
    if project.has_mounts() {
        contained(project, "head -c 1 /proc/vmallocinfo > /dev/null");
    }
}

fn root_cannot_change_the_kernel_or_its_devices(project: &Project) {
    // Each only opens the file, or sets what is there already.
    for file in [
        "/proc/sys/kernel/core_pattern",
        "/proc/sys/vm/swappiness",
        "/sys/devices/system/cpu/uevent",
    ] {
        contained(project, &format!("exec 3>> {file}"));
    }
    contained(project, "chmod 666 /dev/null");
    contained(project, "chmod 444 /proc/version");
    contained(project, "chmod 755 /usr/bin/env");
}

fn root_leaves_no_setuid_file(project: &Project) {
    let create = "import os; os.open(\"made\", os.O_CREAT | os.O_EXCL, 0o4755)";
    for script in ["touch file && chmod u+s file".to_owned(), format!("python3 -c '{create}'")] {
        assert!(!project.jailed(&script).status.success());
        let modes = project
            .workspace
            .read_dir()
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap().permissions().mode());
        assert_eq!(modes.filter(|mode| mode & 0o4000 != 0).count(), 0);
        project.unjailed(&format!("{script} && rm *")).ok();
    }
}

fn ordinary_work_is_unaffected(project: &Project) {
    project.write("hello.c", "int main(void) { return 42; }");
    let script =
        "git init -q . && cc hello.c -o hello && tar cf all.tar hello && tar xf all.tar && ./hello";
    project.jailed(script).exits(42);
    project.jailed("curl -fsS http://allowed.test/ > /dev/null").ok();
}
