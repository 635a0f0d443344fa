//! The host's processes and System V objects, which no namespace hides.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use super::hosts::restricted;
use super::{project, python};
use crate::rig::{Background, Finish, eventually};

/// Each prints whether it was allowed. `SIGURG` is ignored by default.
const ROUTES: &str = r#"
import resource
def raw(result):
    if result < 0: raise OSError
info, pipe, URG = struct.pack("iii116x", signal.SIGURG, 0, -1), os.pipe()[0], signal.SIGURG
for route in [
    lambda: os.kill(pid, URG),
    lambda: os.killpg(os.getpgid(pid), URG),
    lambda: raw(libc.syscall(TKILL, pid, URG)),
    lambda: raw(libc.tgkill(pid, pid, URG)),
    lambda: raw(libc.sigqueue(pid, URG, 0)),
    lambda: raw(libc.syscall(TGSIGQUEUE, pid, pid, URG, info)),
    lambda: signal.pidfd_send_signal(os.pidfd_open(pid), URG),
    lambda: fcntl.fcntl(pipe, fcntl.F_SETOWN, pid),
    lambda: fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgid(pid)),
    lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
    lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
    lambda: os.setpriority(os.PRIO_PGRP, os.getpgid(pid), 19),
    lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)),
    lambda: os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0)),
    lambda: open(f"/proc/{pid}/oom_score_adj", "w").close(),
    lambda: open(f"/proc/{pid}/mem", "r+b").close(),
    # Only the host's own process is tried by these, which are refused whatever they name.
    lambda: own or signal.pidfd_send_signal(os.open(f"/proc/{pid}", 0), URG),
    lambda: own or fcntl.fcntl(pipe, 15, struct.pack("ii", 1, pid)),
    lambda: own or fcntl.ioctl(socket.socket(), 0x8901, struct.pack("i", pid)),
]:
    try: route(); print(end="y")
    except OSError: print(end="n")
"#;

#[test]
fn only_the_jails_own_processes_can_be_signalled_or_adjusted() {
    let project = project();
    let mut host = project.command("sleep").arg("600").process_group(0).spawn().unwrap();
    let aimed_at = |choice: &str| {
        let numbers =
            format!("TKILL, TGSIGQUEUE = {}, {}", libc::SYS_tkill, libc::SYS_rt_tgsigqueueinfo);
        python(&project, &format!("{numbers}\n{choice}\n{ROUTES}"))
    };
    let at_host = aimed_at(&format!("own, pid = False, {}", host.id()));
    let at_supervisor = "exec ".to_owned() + &aimed_at("own, pid = False, os.getppid()");
    // One of its threads has no filter.
    let at_heir = aimed_at(
        "up = int(sys.argv[1]); own, [pid] = False, {*map(int, os.listdir(f'/proc/{up}/task'))} - {up}",
    );
    let at_own = aimed_at(
        "import subprocess\nown, pid = True, subprocess.Popen(['sleep', '600'], process_group=0).pid",
    );
    let script = format!("{at_host}; echo; {at_own}; echo; {at_heir} $PPID; echo; {at_supervisor}");
    let expected = ["n", "y", "n", "n"].map(|answer| answer.repeat(19)).join("\n");

    assert_eq!(project.jailed(&script).ok(), expected);
    // Landlock has no scopes there, so the broker is alone.
    let arguments = ["run", "--backend", "landlock", "-c", &script];
    assert_eq!(restricted(&project, "ubuntu-24.04", &arguments).outcome().ok(), expected);
    assert_eq!(project.unjailed(&at_host).ok(), "y".repeat(19));
    host.kill().unwrap();
    host.wait().unwrap();
}

#[test]
fn system_v_objects_are_the_jails_own_and_go_with_it() {
    let project = project();
    let hosts = project.unjailed("ipcmk -M 4096 -p 600 | grep -o '[0-9]*$'").ok().to_owned();
    let program = r#"
libc.shmat.restype = ctypes.c_void_p
id = libc.shmget(77, 4096, 0o1600)
assert libc.shmget(77, 0, 0) == id and libc.shmget(77, 0, 0o3600) < 0 and libc.shmget(78, 0, 0) < 0
if not os.fork(): ctypes.memmove(libc.shmat(id, None, 0), b"shared", 6); os._exit(0)
os.wait()
attached = ctypes.c_void_p(libc.shmat(id, None, 0))
assert ctypes.string_at(attached) == b"shared" and libc.shmdt(attached) == 0
semaphore = libc.semget(77, 1, 0o1600)
assert libc.semop(semaphore, struct.pack("Hhh", 0, 2, 0), 1) == 0 and libc.semctl(semaphore, 0, 12) == 2
assert libc.semctl(semaphore, 0, 0) == 0 and libc.semget(77, 1, 0) < 0
print(id)"#;
    let own = project.jailed(&python(&project, program)).ok().to_owned();
    assert!(!project.unjailed(&format!("ipcrm -m {own}")).status.success());
    project.contained(&python(&project, &format!("assert libc.shmat({hosts}, None, 0) != -1")));
    let set = format!(
        "s = struct.pack('iII8xH90x', 0, os.getuid(), os.getgid(), 0o666)\nassert libc.shmctl({hosts}, 1, s) == 0"
    );
    project.contained(&python(&project, &set));
    project.contained(&format!("ipcrm -m {hosts}"));
}

#[test]
fn a_system_v_object_cannot_be_opened_to_other_users() {
    let project = project();
    let program = r#"
REMOVE, SET, STAT = range(3)
for id, control in [
    (libc.shmget(0, 4096, 0o600), libc.shmctl),
    (libc.msgget(0, 0o600), libc.msgctl),
    (libc.semget(0, 1, 0o600), lambda id, *rest: libc.semctl(id, 0, *rest)),
]:
    status = ctypes.create_string_buffer(256)
    for place, value in (20, 0o466), (4, os.getuid() + 1):
        assert control(id, STAT, status) == 0
        struct.pack_into("I", status, place, value)
        control(id, SET, status)
    assert control(id, STAT, status) == 0 and control(id, REMOVE, None) == 0
    owner, mode = struct.unpack_from("4xI12xH", status)
    print(oct(mode), owner == os.getuid())"#;
    let script = python(&project, program);
    assert_eq!(project.jailed(&script).ok(), ["0o400 True"; 3].join("\n"));
    assert_eq!(project.unjailed(&script).ok().matches("0o466").count(), 3);
}

#[test]
fn a_program_that_hides_its_memory_can_still_write_files() {
    let project = project();
    project.jailed("ssh-agent sh -c 'test -S $SSH_AUTH_SOCK'").ok();
}

#[test]
fn a_command_that_outlives_the_init_cannot_take_the_brokers_place() {
    let project = project();
    let program = format!(
        r#"
print(os.getppid(), open(f"/proc/{{os.getppid()}}/stat").read().rsplit(")")[-1].split()[1], flush=True); input()
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
print(libc.syscall({}, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))) >= 0, libc.mkdir(b"made", 0) == 0, flush=True)"#,
        libc::SYS_seccomp
    );
    let script = format!("exec {}", python(&project, &program));
    let mut jail = project.run(&["-c", &script]);
    let mut jail = jail.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(jail.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = lines.next().unwrap();
    let (supervisor, init) = first.split_once(' ').unwrap();
    // Or it would end the command at once.
    project.unjailed(&format!("kill -STOP {supervisor}")).ok();
    let states = format!("cut -d' ' -f3 /proc/{supervisor}/task/*/stat | sort -u");
    eventually("the supervisor has stopped", || project.unjailed(&states).ok() == "T");
    project.unjailed(&format!("kill -KILL {init}")).ok();
    let files = format!("/proc/{init}/task");
    eventually("the init has ended", || std::fs::read_dir(&files).map_or(0, Iterator::count) <= 1);
    writeln!(jail.stdin.as_ref().unwrap()).unwrap();
    assert_eq!(lines.next().unwrap(), "False False");
    project.unjailed(&format!("kill -CONT {supervisor}")).ok();
    jail.wait().unwrap();
    project.unjailed(&format!("echo | {script}")).prints("True True");
}

#[test]
fn a_timeout_needs_no_broker() {
    let project = project();
    let script = "echo $(cut -d' ' -f4 /proc/$PPID/stat) /proc/$$; exec sleep 600";
    let arguments = ["run", "--backend", "landlock", "--timeout", "5s", "-c", script];
    let mut jail = restricted(&project, "ubuntu-24.04", &arguments);
    let mut jail = Background::start(jail.stdout(Stdio::piped()));
    let line = BufReader::new(jail.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (init, command) = line.split_once(' ').unwrap();
    project.unjailed(&format!("kill -STOP {init}")).ok();
    eventually("the command is killed", || std::fs::metadata(command).is_err());
    project.unjailed(&format!("kill -CONT {init}")).ok();
    assert_eq!(jail.0.wait().unwrap().code(), Some(124));
}

#[test]
fn a_call_that_waits_holds_nothing_else_up() {
    let project = project();
    project.write("leased", "");
    let program = r#"
signal.signal(signal.SIGIO, signal.SIG_IGN)
leased = os.open("leased", os.O_RDONLY); fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_RDLCK)
if not (child := os.fork()):
    os.close(leased)
    write = lambda: os.write(libc.open(b"leased", os.O_WRONLY), b"late")
    writer = threading.Thread(target=write); writer.start()
    try: write(); writer.join()
    except OSError: os._exit(1)
    os._exit(0)
while fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_UNLCK: time.sleep(0.01)
os.mkdir("meanwhile")
os.kill(child, signal.SIGSTOP); os.waitpid(child, os.WUNTRACED); os.kill(child, signal.SIGCONT)
os.close(leased); assert os.wait()[1] == 0"#;
    // The kernel breaks a lease after 45 s.
    project.jailed_with(&["--timeout", "40s"], &python(&project, program)).ok();
    assert_eq!(project.read("leased"), "late");
}

#[test]
fn killing_the_init_leaves_nothing() {
    let project = project();
    let name = format!("/dev/shm/{}", project.outside.file_name().unwrap().display());
    let script = format!(
        "touch {name}; setsid sleep 600 & echo $(cut -d' ' -f4 /proc/$PPID/stat) /proc/$$ /proc/$! ${{TMPDIR%/*}} {name}; wait"
    );
    let arguments = ["run", "--backend", "landlock", "-c", &script];
    for with_launcher in [false, true] {
        // With scopes and with none.
        for mut jail in
            [project.vis_jail(&arguments), restricted(&project, "ubuntu-24.04", &arguments)]
        {
            let mut jail = Background::start(jail.stdout(Stdio::piped()));
            let line =
                BufReader::new(jail.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
            let (init, traces) = line.split_once(' ').unwrap();
            let left =
                || traces.split(' ').filter(|it| std::fs::symlink_metadata(it).is_ok()).count();
            assert_eq!(left(), 4);
            project.unjailed(&format!("kill -KILL {init}")).ok();
            if with_launcher {
                jail.0.kill().unwrap();
            }
            eventually("nothing is left", || left() == 0);
            assert!(!jail.0.wait().unwrap().success());
        }
    }
}

#[test]
fn a_signal_for_one_held_thread_does_not_fail_another() {
    let project = project();
    let program = "signal.signal(signal.SIGCHLD, lambda *_: None)
os.mkfifo('one'); os.mkfifo('two')
def work():
    os.posix_spawn('/bin/sh', ['sh', '-c', 'sleep 0.2'], os.environ); open('two', 'w')
threading.Thread(target=work, daemon=True).start()
threading.Timer(2, lambda: open('one').read()).start()
print('opened' if libc.open(b'one', os.O_WRONLY) >= 0 else ctypes.get_errno(), flush=True)
os._exit(0)";
    assert_eq!(project.jailed(&python(&project, program)).ok(), "opened");
}
