//! A jail that root starts is as safe as a user's. The rig leaves this one test binary as root.

mod rig;

use std::os::unix::fs::PermissionsExt;

use rig::{Finish, Project};

on_every_backend!(
    root_has_no_capabilities,
    root_cannot_read_what_only_root_may,
    root_cannot_change_the_kernel_or_its_devices,
    root_leaves_no_privileged_file,
    ordinary_work_is_unaffected,
    trace_sees_what_root_opens,
    a_mount_that_the_host_makes_later_opens_nothing,
    verify_passes,
    a_toolchain_in_a_closed_home_does_not_stop_the_run,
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
    project.global_config("jail: {filesystem: {devices: [/dev/kmsg]}}");
    project.jailed("test -c /dev/kmsg").ok();
    contained(project, "chmod --reference /dev/kmsg /dev/kmsg");
    contained(project, "chmod 444 /proc/version");
    contained(project, "chmod 755 /usr/bin/env");
}

fn root_leaves_no_privileged_file(project: &Project) {
    let python = |call: &str| format!("python3 -c 'import os; {call}'");
    for mode in ["4755", "2755"] {
        for script in [
            format!("touch file && chmod {mode} file"),
            python(&format!("os.open(\"file\", os.O_CREAT | os.O_EXCL, 0o{mode})")),
            python(&format!("os.fchmod(os.open(\"file\", os.O_CREAT), 0o{mode})")),
            python(&format!("os.mknod(\"file\", 0o10{mode})")),
        ] {
            assert!(!project.jailed(&script).status.success(), "{script}");
            let left = project.path("file").metadata().map_or(0, |it| it.permissions().mode());
            assert_eq!(left & 0o6000, 0, "{script}");
            project.unjailed(&format!("rm -f file && {script} && rm file")).ok();
        }
    }
    // Revision 2 of the attribute, with CAP_SETUID permitted and effective.
    let value = "bytes([1, 0, 0, 2, 128]) + bytes(15)";
    let grant = python(&format!("os.setxattr(\"file\", \"security.capability\", {value})"));
    project.contained(&format!("touch file && {grant}"));
}

fn ordinary_work_is_unaffected(project: &Project) {
    project.write("hello.c", "int main(void) { return 42; }");
    let script =
        "git init -q . && cc hello.c -o hello && tar cf all.tar hello && tar xf all.tar && ./hello";
    project.jailed(script).exits(42);
    project.jailed("curl -fsS http://allowed.test/ > /dev/null").ok();
}

fn trace_sees_what_root_opens(project: &Project) {
    let file = project.write(project.outside.join("elsewhere"), "text");
    let script = format!("exec 3< {}", file.display());
    project.contained_with(&["--trace"], &script).says(&format!("--ro {}", file.display()));
}

fn a_mount_that_the_host_makes_later_opens_nothing(project: &Project) {
    let root = project.outside.join("shared").display().to_string();
    let share = "mkdir @ && mount -t tmpfs none @ && mount --make-shared @ && mkdir @/late";
    project.unjailed(&share.replace('@', &root)).ok();
    let catalog = format!("workspace: {{filesystem: [{{id: it, path: {root}, access: ro}}]}}");
    project.global_config(&format!("{catalog}\njail: {{filesystem: {{allow: [it]}}}}"));
    let jail = project.builder().start().unwrap();
    project.unjailed(&format!("mount -t tmpfs none {root}/late")).ok();

    let script = format!("echo started; chmod 700 {root}/late");
    let output = jail.shell(&script).output().unwrap();
    jail.stop();
    project.unjailed(&format!("{script} && umount -R {root}")).ok();
    assert_eq!((&output.stdout[..], output.exit.success()), (&b"started\n"[..], false));
}

fn verify_passes(project: &Project) {
    let outcome = project.vis_jail(&["verify", "--all", "--backend", project.backend]).outcome();
    outcome.exits(0).prints("pass  cannot hold a capability");
    outcome.prints("pass  cannot leave a set-user-ID file");
}

fn a_toolchain_in_a_closed_home_does_not_stop_the_run(project: &Project) {
    let home = project.outside.join("ada");
    let tool = project.write_program(home.join("tools/bin/tool"), "#!/bin/sh\n");
    // The root of a user namespace has nobody else to give it to.
    let owner = if std::env::var("RIG_CALLER").as_deref() == Ok("0") { 4242 } else { 0 };
    project.unjailed(&format!("chown {owner}:{owner} {0} && chmod 700 {0}", home.display())).ok();
    let path = format!("{}:/usr/bin:/bin", tool.parent().unwrap().display());
    assert_eq!(project.run(&["echo", "started"]).env("PATH", path).outcome().ok(), "started");
}
