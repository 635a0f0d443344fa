//! Changes to files, which the broker makes, and reads, which Landlock judges.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use super::{project, python};
use crate::rig::{Finish, Project, eventually};

fn repository() -> Project {
    let project = project();
    project.unjailed("git init -q .").ok();
    project
}

#[test]
fn every_change_ends_as_it_does_with_no_jail() {
    let project = repository();
    let program = r#"
import stat
os.mkdir("t"); os.chdir("t"); os.umask(0o027)
def attempt(name, action):
    try: print(name, action())
    except OSError as error: print(name, errno.errorcode[error.errno])
def raw(result):
    if result < 0: raise OSError(ctypes.get_errno(), "")
def make(path, flags=0, mode=0o666, **where):
    file = os.open(path, os.O_WRONLY | os.O_CREAT | flags, mode, **where)
    os.write(file, b"text"); os.close(file)
here = os.open(".", os.O_PATH)
for line in '''
make("f") | make("f", os.O_EXCL) | make("f", os.O_APPEND) | make("f/x") | make("no/x") | make("")
make("new/") | make("locked", mode=0) | make("locked") | make("x" * 300) | make(".") | make("run", mode=0o777)
os.mkdir("d") | os.mkdir("d") | os.mkdir("d/e//") | os.mkdir("d/.") | os.mkdir("/usr") | os.rmdir("d") | os.rmdir("d/e/.")
os.symlink("d/target", "l") | make("l", os.O_EXCL) | make("l", os.O_NOFOLLOW) | make("l") | os.symlink("d", "ld")
os.symlink("loop", "loop") | make("loop") | make("ld/../up") | os.rmdir("ld/") | os.unlink("f/") | os.unlink("d")
make(f"/proc/self/fd/{here}/through") | make("/proc/thread-self/cwd/cwd") | make("at", dir_fd=here) | make("at", dir_fd=99)
os.link("f", "hard") | os.link("l", "hard-l", follow_symlinks=False) | os.link("d", "hard-d") | os.link("f", "hard")
os.rename("d", "d/e/in") | os.rename("f", "d") | os.rename("absent", "x") | os.rename("ld/e", "e/") | os.rename("up", "at")
raw(libc.renameat2(here, b"e", here, b"at", 2)) | raw(libc.renameat2(here, b"e", here, b"at", 1))
os.chmod("l", 0o600) | os.chown("f", -1, os.getgid()) | os.lchown("l", -1, -1) | os.truncate("f", 3) | os.truncate("d", 0)
os.utime("f", ns=(1, 2)) | os.stat("f").st_mtime_ns | os.utime("l", (3, 4), follow_symlinks=False) | os.lstat("l").st_mtime
os.utime(os.open("f", 0), (5, 6)) | os.stat("f").st_mtime | os.fchmod(os.open("run", 0), 0o700) | os.fchmod(99, 0)
os.setxattr("f", "user.a", b"1") | os.getxattr("f", "user.a") | os.removexattr("f", "user.a") | os.removexattr("f", "user.a")
os.mkfifo("pipe") | os.open("pipe", os.O_WRONLY + os.O_NONBLOCK) | os.fchmod(os.pipe()[0], 0o600) | os.access("f", os.W_OK)
raw(libc.linkat(-100, b"/proc/self/fd/%d" % os.open(".", os.O_TMPFILE + os.O_RDWR), -100, b"named", 0x400))
os.get_inheritable(libc.open(b"f", os.O_WRONLY)) | os.get_inheritable(os.open("f", os.O_WRONLY)) | raw(libc.mkdir(1, 0))
'''.split("\n")[1:-1]:
    for step in line.split(" | "): attempt(step, lambda: eval(step))
os.system("find . -printf '%p %M %n %l\n' | sort; cat f; cd ..; rm -r t")
"#;
    let script = python(&project, program);
    assert_eq!(project.jailed(&script).ok(), project.unjailed(&script).ok());
}

#[test]
fn a_path_that_is_rewritten_in_flight_reaches_nothing_protected() {
    let project = repository();
    let outside = project.write("~/outside", "kept");
    let source = r#"
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
static char path[4096];
static void *rewrite(void *target) {
    for (;;) for (int turn = 0; turn < 2; turn++) {
        strcpy(path, turn ? target : "free");
        for (volatile int wait = 0; wait < 300; wait++) {}
    }
}
int main(int count, char **words) {
    pthread_t thread;
    int made = 0, refused = 0;
    pthread_create(&thread, 0, rewrite, words[1]);
    for (int round = 0; round < 2000 || (round < 50000 && !(made && refused)); round++) {
        if (round % 20 == 0) usleep(100);
        int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
        if (file < 0) refused++; else made += write(file, "x", 1), close(file);
        close(open(path, O_RDONLY | O_TRUNC));
        chmod(path, 0600), truncate(path, 1), link(path, "linked"), rename(path, "moved"), unlink(path);
        truncate("linked", 1), unlink("linked");
    }
    printf("%d %d\n", made > 0, refused > 0);
}"#;
    project.write("race.c", source);
    project.unjailed("cc -w -pthread race.c -o race").ok();
    for target in [project.path(".git/config"), outside] {
        let state =
            || target.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec(), it.len()));
        let (before, script) = (state(), format!("./race {}", target.display()));
        assert_eq!(project.jailed(&script).ok(), "1 1");
        assert_eq!(state(), before);
        project.unjailed(&script).ok();
        assert_ne!(state(), before);
    }
}

#[test]
fn nothing_about_a_readable_file_can_be_changed() {
    let project = repository();
    let file = project.write(project.outside.join("reference/file"), "text");
    let flags = ["--ro", file.parent().unwrap().to_str().unwrap()];
    for path in [file.clone(), project.path(".git/config")] {
        for change in [
            "os.fchmod(file, 0o644)",
            "os.fchown(file, -1, os.getgid())",
            "os.utime(file, (1, 1))",
            "os.chmod(f'/proc/self/fd/{file}', 0o644)",
            "os.open(f'/proc/self/fd/{file}', os.O_WRONLY)",
            "os.setxattr(file, 'user.a', b'1')",
            "fcntl.ioctl(file, 0x40086602, fcntl.ioctl(file, 0x80086601, bytes(8)))",
            "os.link(path, 'linked'); os.unlink('linked')",
            "os.open(path, 3)",
            "assert os.access(path, os.W_OK)",
            "os.open(path, os.O_RDONLY | os.O_TRUNC); open(path, 'w').write('#')",
        ] {
            let program = format!(
                "path = {path:?}; file = os.open(path, os.O_RDONLY); print('open')\n{change}"
            );
            project.contained_with(&flags, &python(&project, &program)).prints("open");
        }
    }
}

/// Shows that a script fails in the jail, and succeeds on a copy of the workspace with none.
#[track_caller]
fn prevented(project: &Project, script: &str) {
    let outcome = project.jailed(script);
    assert!(!outcome.status.success(), "`{script}` succeeded in the jail: {outcome:#?}");
    project
        .unjailed(&format!("rm -rf ../copy; cp -a . ../copy && cd ../copy && rm -rf w && {script}"))
        .ok();
    project.unjailed("rm -rf w").ok();
}

#[test]
fn a_denied_path_cannot_be_made_by_any_route() {
    let project = project();
    project
        .global_config("jail: {filesystem: {deny_write: [deploy/live, '**/*.lock', fixed/plan]}}");
    project.write("app/a.lock", "text");
    project.write("fixed/plan", "text");
    for script in [
        "mkdir -p deploy/live",
        "mkdir w && touch w/b.lock",
        "touch w && mv w b.lock",
        "touch w && ln w b.lock",
        "ln -s c.lock w && echo > w",
        "mkfifo b.lock",
        "rm -rf deploy; mkdir -p w/live && mv w deploy",
        "rm -rf deploy; mkdir -p w/live && ln -s w deploy",
        "echo > app/a.lock",
        "mv app w",
        "mv fixed w",
        "rm fixed/plan",
    ] {
        prevented(&project, script);
    }
    project
        .jailed(
            "cat app/a.lock && mkdir -p w/test && mv w deploy && ln -s app link && touch fixed/new",
        )
        .ok();
}

#[test]
fn what_git_would_obey_cannot_be_made() {
    let project = repository();
    project.unjailed("rm -r .git/hooks && git config core.hooksPath .husky/_").ok();
    for script in [
        "echo ../evil > .git/commondir",
        "mkdir w && mv w .git/hooks",
        "mkdir -p w/_ && ln -s w .husky",
        "mkdir -p w/_ && mv w .husky",
        "mv .git w",
    ] {
        prevented(&project, script);
    }
    // This file system tells these from `HEAD` and `commondir`.
    project.jailed("mkdir head && touch .git/CommonDir").ok();
}

#[test]
fn a_deny_holds_in_a_read_only_root_and_never_lapses() {
    let project = project();
    project
        .global_config("jail: {filesystem: {deny_read: ['~/data/**/*.key']}, deny_exec: [curl]}");
    let (key, data) = (project.write("~/data/a/b.key", "secret"), project.path("~/data"));
    project.write("~/data/a/text", "text");
    project.write("~/data/other/text", "text");
    let flags = ["--ro", data.to_str().unwrap()];
    project.jailed_with(&flags, "cat ~/data/a/text ~/data/other/text").ok();
    project.contained_with(&flags, &format!("cat {}", key.display()));
    project.contained_with(&flags, "curl --version");

    let script = format!("echo up; read go; cat {} || echo hidden; sleep 600", key.display());
    let mut jail = project.run(&flags);
    jail.args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut jail = jail.spawn().unwrap();
    let mut lines = BufReader::new(jail.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "up");
    project.unjailed("cd ~/data/a && echo new > saved && mv saved b.key").ok();
    writeln!(jail.stdin.as_ref().unwrap()).unwrap();
    assert_eq!(lines.next().unwrap(), "hidden");
    // This folder had no match at launch, so one rule covers all of it.
    project.write("~/data/other/new.key", "secret");
    let said = String::from_utf8(jail.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("new.key"), "{said}");
}

#[test]
fn the_private_folders_are_found_through_variables() {
    let project = project();
    project.write("~/.bashrc", "host");
    project.jailed("echo home > ~/.bashrc && echo temp > $TMPDIR/kept").ok();
    assert_eq!(project.jailed("cat ~/.bashrc $TMPDIR/kept").ok(), "home\ntemp");
    assert_eq!(project.read("~/.bashrc"), "host");
    project.contained("ls /var/tmp");
    project.contained("head -c 0 /sys/class/net/lo/mtu");
    project.write("Temp.java", "class Temp { public static void main(String[] a) throws Exception { java.io.File.createTempFile(\"abc\", null); } }");
    project.jailed("java Temp.java").ok();
}

#[test]
fn shared_memory_is_the_jails_own_and_goes_with_it() {
    let project = project();
    let name = format!("/dev/shm/{}", project.outside.file_name().unwrap().display());
    project.write(format!("{name}-host"), "host");
    project.jailed(&format!("echo jail > {name}-host")).ok();
    project.contained(&format!("grep host {name}-host"));
    std::fs::remove_file(format!("{name}-host")).unwrap();

    let script = format!(
        "mkdir {name} && echo own > {name}/file && chmod 500 {name} && echo $TMPDIR $(cat {name}/file); sleep 600"
    );
    let mut jail = project.run(&["-c", &script]).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(jail.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let temp = std::path::Path::new(line.strip_suffix(" own").unwrap());
    jail.kill().unwrap();
    jail.wait().unwrap();
    eventually("its folder has gone", || !temp.parent().unwrap().exists());
    assert!(std::fs::symlink_metadata(name).is_err());
}

#[test]
fn a_fifo_waits_for_its_reader_and_yields_to_signals() {
    let project = project();
    let script = "mkfifo pipe; (sleep 0.1; cat pipe) & echo passed > pipe; wait";
    assert_eq!(project.jailed(script).ok(), "passed");
    let program = "signal.signal(signal.SIGALRM, lambda *_: sys.exit(7)); signal.setitimer(0, 0.1)\nopen('pipe', 'w')";
    project.jailed(&python(&project, program)).exits(7);
}

#[test]
fn the_hosts_terminals_cannot_be_opened() {
    let project = project();
    let master = rustix::pty::openpt(
        rustix::pty::OpenptFlags::RDWR
            | rustix::pty::OpenptFlags::NOCTTY
            | rustix::pty::OpenptFlags::CLOEXEC,
    )
    .unwrap();
    rustix::pty::unlockpt(&master).unwrap();
    let name = rustix::pty::ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    for script in ["exec 3< @", "exec 3> @", "chmod 620 @"] {
        project.contained(&script.replace('@', &name));
    }
    project.jailed("script -qec 'echo own > $(tty)' /dev/null").prints("own");
}

#[test]
fn a_sandbox_inside_is_told_that_it_would_not_hold() {
    let project = project();
    project.contained(&python(&project, "assert libc.syscall(444, 0, 0, 1) > 0"));
    assert!(
        !project
            .run(&["--ro"])
            .args([crate::rig::binary(), crate::rig::binary()])
            .args(["run", "true"])
            .outcome()
            .status
            .success()
    );
}

#[test]
fn what_the_host_saves_is_reported_only_if_a_command_could_write_it() {
    let project = repository();
    project.global_config("jail: {filesystem: {deny_write: ['*.lock']}}");
    let script = "echo up; read go; ! (echo >> .git/config || echo >> new.lock) 2> /dev/null";
    let mut jail = project.run(&["-c", script]);
    jail.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut jail = jail.spawn().unwrap();
    assert_eq!(BufReader::new(jail.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "up");
    project.unjailed("git config a.b c && touch new.lock free && ln -s free link.lock").ok();
    writeln!(jail.stdin.as_ref().unwrap()).unwrap();
    let output = jail.wait_with_output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && said.contains("/free"), "{said}");
    assert!(!said.contains(".git/config") && !said.contains("new.lock"), "{said}");
}

#[test]
fn a_nameless_temp_file_can_be_made() {
    let project = project();
    project.jailed(&python(&project, "assert libc.tmpfile()")).ok();
}

#[test]
fn moving_a_file_out_of_shared_memory_does_not_lose_it() {
    let project = project();
    let name = format!("/dev/shm/moved{}-{}", std::process::id(), crate::hosts::unique());
    project.write("out", "old");
    let script = format!(
        "echo data >{name} && chmod 750 {name} && cp -a {name} copy && mv {name} out && test ! -e {name}"
    );
    project.jailed(&script).ok();
    assert_eq!(project.unjailed("cat copy out; stat -c %a out").ok(), "data\ndata\n750");
    let folder =
        format!("mkdir {name}; echo kept >{name}/file; mv {name} out || cat {name}/file out");
    assert_eq!(project.jailed(&folder).ok(), "kept\ndata");
    let sparse = format!(
        "head -c 9M /dev/urandom >start && cp start {name} && truncate -s 100G {name} && echo end >>{name} && \
         mv {name} sparse && cmp -n 9M start sparse && tail -c 4 sparse && test $(du -m sparse | cut -f1) -lt 20"
    );
    assert_eq!(project.jailed(&sparse).ok(), "end");
}

#[test]
fn shared_memory_takes_a_nameless_file() {
    let project = project();
    let program = "print(os.write(os.open('/dev/shm', os.O_TMPFILE | os.O_RDWR), b'abc'))";
    assert_eq!(project.jailed(&python(&project, program)).ok(), "3");
}
