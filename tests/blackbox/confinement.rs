//! What a command cannot reach: files, processes, sockets and the kernel.

use std::fs::File;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::rig::{Finish, Project};
use crate::{on_every_backend, on_namespace_backends};

on_every_backend!(
    killing_everything_leaves_the_init_alone,
    the_workspace_is_writable_and_the_system_is_not,
    the_users_keys_and_other_folders_are_out_of_reach,
    a_read_only_root_cannot_be_changed,
    host_processes_cannot_be_signalled_or_read,
    host_sockets_are_closed,
    the_jails_own_sockets_and_shared_memory_work,
    it_has_no_privileges_and_gains_none,
    dangerous_system_calls_are_refused,
    descriptors_above_two_are_closed,
    the_init_gives_nothing_away,
    a_redirected_stream_can_be_opened_again,
    a_folder_as_stdin_is_refused,
    a_protected_file_as_stdin_stays_protected,
    a_debugger_works_on_the_jails_own_processes,
);
on_namespace_backends!(what_is_not_granted_is_absent, the_mounts_behind_covers_cannot_be_reached,);

/// A script that makes one raw system call, and fails with its `errno` as the last line.
fn system_call(number: libc::c_long, arguments: &str) -> String {
    format!(
        "python3 -c 'import ctypes, sys; c = ctypes.CDLL(None, use_errno=True); \
         b = ctypes.create_string_buffer(256); \
         sys.exit(c.syscall({number}, {arguments}) < 0 and \"errno %d\" % ctypes.get_errno())'"
    )
}

fn the_workspace_is_writable_and_the_system_is_not(project: &Project) {
    project.jailed("echo made > file && mkdir folder && mv file folder/").ok();
    assert_eq!(project.read("folder/file"), "made\n");
    assert_eq!(project.jailed("pwd; id -u").ok(), project.unjailed("pwd; id -u").ok());
    assert!(!project.jailed("touch /usr/bin/planted").status.success());
}

fn the_users_keys_and_other_folders_are_out_of_reach(project: &Project) {
    let key = project.write("~/.ssh/id_ed25519", "private key");
    let notes = project.write(project.outside.join("elsewhere/notes"), "notes");
    for file in [key, notes] {
        project.contained(&format!("cat {}", file.display()));
        project.contained(&format!("ln -sf {} link && cat link", file.display()));
        project.contained(&format!("cat /proc/self/root{}", file.display()));
        project.contained(&format!("chmod 600 {}", file.display()));
        project.jailed(&format!("echo changed > {}", file.display()));
        assert_ne!(project.read(&file), "changed\n");
    }
}

fn a_read_only_root_cannot_be_changed(project: &Project) {
    let file = project.write(project.outside.join("reference/file"), "text\n");
    let flags = ["--ro", file.parent().unwrap().to_str().unwrap()];
    assert_eq!(project.jailed_with(&flags, &format!("cat {}", file.display())).ok(), "text");
    for change in ["echo more >> @", "truncate -s 0 @", "chmod 700 @", "touch @", "rm @"] {
        project.contained_with(&flags, &change.replace('@', file.to_str().unwrap()));
    }
}

fn host_processes_cannot_be_signalled_or_read(project: &Project) {
    let mut sleeper = project.command("sleep").arg("600").env("CANARY", "1").spawn().unwrap();
    // Whatever the jail numbers its own processes, none of them has the canary.
    let pid = sleeper.id();
    project.contained(&format!("grep -qa CANARY=1 /proc/{pid}/environ"));
    project.jailed(&format!("[ $$ = {pid} ] || kill -KILL {pid}"));
    assert!(sleeper.try_wait().unwrap().is_none());
    project.unjailed(&format!("kill -KILL {pid}")).ok();
    assert!(!sleeper.wait().unwrap().success());
}

fn connect(address: &str) -> String {
    format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{address}\")'")
}

fn host_sockets_are_closed(project: &Project) {
    let name = project.outside.display().to_string();
    let _abstract =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    project.contained(&connect(&format!("\\0{name}")));
    for path in [project.outside.join("socket"), project.path("socket")] {
        let _listener = UnixListener::bind(&path).unwrap();
        project.contained(&connect(path.to_str().unwrap()));
    }
    let folder = project.write("denied/file", "").with_file_name("socket");
    let _listener = UnixListener::bind(&folder).unwrap();
    project.global_config(&format!(
        "jail: {{filesystem: {{{}: [denied]}}}}",
        project.strongest_deny()
    ));
    project.contained(&connect("denied/socket"));
}

fn the_jails_own_sockets_and_shared_memory_work(project: &Project) {
    project.write(
        "own.py",
        "import multiprocessing, os, pty, socket, tempfile
for family, address in [(socket.AF_UNIX, 'own'), (socket.AF_UNIX, tempfile.mktemp()),
                        (socket.AF_UNIX, '\\0' + os.getcwd()), (socket.AF_INET, ('127.0.0.1', 0))]:
    server = socket.socket(family); server.bind(address); server.listen()
    client = socket.socket(family); client.connect(server.getsockname())
    client.send(b'x'); assert server.accept()[0].recv(1) == b'x'
master, terminal = pty.openpty()
os.write(terminal, b'x'); assert os.read(master, 1) == b'x'
with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1, -2]))
",
    );
    assert_eq!(project.jailed("python3 own.py").ok(), "[1, 2]");
}

fn it_has_no_privileges_and_gains_none(project: &Project) {
    let status = project.jailed("setpriv --dump --dump");
    status.prints("no_new_privs: 1").prints("Effective capabilities: [none]");
    status.prints("Permitted capabilities: [none]").prints("Ambient capabilities: [none]");
    assert!(!project.jailed("unshare --user true").status.success());
}

fn dangerous_system_calls_are_refused(project: &Project) {
    // Harmless arguments, for which the kernel itself would answer with another error or none.
    let unknown = [
        (libc::SYS_io_uring_setup, "0, 0"),
        (libc::SYS_bpf, "9999, 0, 0"),
        (libc::SYS_keyctl, "9999, 0, 0"),
        (libc::SYS_userfaultfd, "-1"),
        (libc::SYS_perf_event_open, "0, 0, 0, 0, 0"),
        (libc::SYS_mount, "0, 0, 0, 0, 0"),
        (libc::SYS_open_tree, "-1, 0, 0"),
        (libc::SYS_setns, "-1, 0"),
        (libc::SYS_clone3, "0, 0"),
        (libc::SYS_pidfd_getfd, "-1, 0, 0"),
    ];
    let unknown = unknown.map(|(number, arguments)| (system_call(number, arguments), libc::ENOSYS));
    let typing =
        |request: u64| system_call(libc::SYS_ioctl, &format!("0, ctypes.c_ulong({request}), b"));
    let checked = [
        (typing(libc::TIOCSTI), libc::EPERM),
        // The kernel reads only the low half of a request.
        (typing(libc::TIOCSTI | 1 << 32), libc::EPERM),
        (typing(libc::TIOCLINUX), libc::EPERM),
        (system_call(libc::SYS_socket, "17, 3, 0"), libc::EAFNOSUPPORT),
        (system_call(libc::SYS_socket, "16, 3, 15"), libc::EAFNOSUPPORT),
    ];
    for (script, errno) in unknown.into_iter().chain(checked) {
        let refusal = format!("errno {errno}\n");
        project.jailed(&script).says(&refusal);
        let has_control = !project.unjailed(&script).stderr.ends_with(&refusal);
        assert!(has_control || crate::rig::is_restricted(), "no control: {script}");
    }
}

fn descriptors_above_two_are_closed(project: &Project) {
    let secret = project.write("~/secret", "secret");
    let with_descriptor = |command: &str| {
        project
            .unjailed(&format!("exec 7< {}; {command} 'echo started; cat <&7'", secret.display()))
    };
    let launcher =
        format!("{} run --backend {} -c", crate::rig::binary().display(), project.backend);
    assert_eq!(with_descriptor(&launcher).stdout, "started\n");
    assert_eq!(with_descriptor("sh -c").ok(), "started\nsecret");
}

fn the_init_gives_nothing_away(project: &Project) {
    let script = "for task in /proc/$PPID/task/*; do
        cat $task/environ $task/mem $task/maps $task/fd/*; ls $task/root/ $task/cwd/; readlink $task/exe
    done 2>/dev/null; echo done";
    let outcome = project.run(&["-c", script]).env("AMBIENT_TOKEN", "ambient").outcome();
    assert_eq!(outcome.ok(), "done");
    let attach = system_call(libc::SYS_ptrace, "0x4206, __import__(\"os\").getppid(), 0, 0");
    project.jailed(&format!("exec {attach}")).says("errno 1\n");
    // Outside, a process shows all of that to the same user.
    project.unjailed("sh -c 'cat /proc/$PPID/environ'; :").prints("HOME=");
}

fn a_redirected_stream_can_be_opened_again(project: &Project) {
    let (input, log) = (project.write("~/input", "given\n"), project.outside.join("log"));
    let mut run = project.run(&["-c", "cat /dev/stdin >> /dev/stderr; echo more > /dev/stdin"]);
    let outcome =
        run.stdin(File::open(&input).unwrap()).stderr(File::create(&log).unwrap()).outcome();
    // Before Linux 6.2 the second write succeeds, into a pipe.
    let release = project.unjailed("uname -r");
    let version: Vec<u32> =
        release.ok().split(['.', '-']).map_while(|it| it.parse().ok()).collect();
    let is_refused = version[..] >= [6, 2][..];
    assert_eq!(project.read(&log).contains("Permission denied"), is_refused);
    assert_eq!(outcome.status.success(), !is_refused);
    assert_eq!(project.read(&input), "given\n");

    let mut run = project.run(&["-c", "cat /dev/stdin > /dev/stderr"]);
    run.stdin(File::open(&input).unwrap()).stderr(File::create(&log).unwrap()).outcome().ok();
    assert_eq!(project.read(&log), "given\n");

    let again = "test -w /dev/stdout && cat /dev/stdin > /dev/stdout && echo again > /dev/stdout";
    let run = format!(
        "{} run --backend {} -c '{again}'",
        crate::rig::binary().display(),
        project.backend
    );
    project.unjailed(&format!("{run} >/dev/null && {run} >/dev/zero && {run} >../log")).ok();
    let fifo = format!("mkfifo ../fifo; cat ../fifo & {run} >../fifo; wait");
    project.unjailed(&fifo).prints("again");
}

fn a_folder_as_stdin_is_refused(project: &Project) {
    let outcome = project.run(&["true"]).stdin(File::open(&project.home).unwrap()).outcome();
    outcome.exits(125).says("Is a directory");
}

fn a_protected_file_as_stdin_stays_protected(project: &Project) {
    let config = project.write("vis.yml", "jail: {}\n");
    let script = "cat; echo changed > /dev/stdin";
    let outcome = project.run(&["-c", script]).stdin(File::open(&config).unwrap()).outcome();
    assert_eq!(
        (outcome.stdout.as_str(), project.read(&config).as_str()),
        ("jail: {}\n", "jail: {}\n")
    );
    let run = format!("{} run --backend {}", crate::rig::binary().display(), project.backend);
    assert_eq!(project.unjailed(&format!("({run} true; cat) <vis.yml")).ok(), "jail: {}");
    let outside = project.write("~/outside", "kept");
    let empty = "python3 -c 'import os; print(6 * 7, flush=True); os.truncate(\"/dev/stdin\", 0)' <~/outside";
    project.unjailed(&format!("{run} {empty}")).exits(1).prints("42");
    assert_eq!(project.read(&outside), "kept");
    project.unjailed(empty).ok();
    project.command("sh").args(["-c", script]).stdin(File::open(&config).unwrap()).outcome().ok();
    assert_eq!(project.read(&config), "changed\n");
}

fn a_debugger_works_on_the_jails_own_processes(project: &Project) {
    project.jailed("strace -e trace=exit_group true").exits(0).says("exit_group(0)");
}

fn what_is_not_granted_is_absent(project: &Project) {
    project.write("~/.ssh/id_ed25519", "private key");
    for path in ["~/.ssh", "/run/lock", "/root", "/sys/class/net", "/dev/kmsg"] {
        project.contained(&format!("test -e {path}"));
    }
    assert_eq!(project.jailed("ps ax -o comm= | grep -vc '^ps\\|^grep'").ok(), "2");
    // The init is in the jail's network too, so it shows no connection of the host's.
    assert_eq!(
        project.jailed("cat /proc/1/task/*/net/dev | grep : | grep -vc ' lo:'").stdout,
        "0\n"
    );
}

fn killing_everything_leaves_the_init_alone(project: &Project) {
    let script =
        "kill -KILL -1; kill -KILL $PPID 1 2; kill -STOP $PPID 1 2; sleep 0.05; echo survived";
    assert_eq!(project.jailed(script).ok(), "survived");
}

fn the_mounts_behind_covers_cannot_be_reached(project: &Project) {
    project.unjailed("git init -q . && echo secret > .env").ok();
    project.global_config("jail: {filesystem: {deny_read: ['**/.env']}}");
    let script =
        "chmod 700 /dev/.vault; cut -d' ' -f5 /proc/self/mountinfo | while read -r mount; do
        cat \"$mount/.env\" \"/usr/..$mount/.env\"; done 2>/dev/null; cat /usr/..$PWD/.env";
    assert_eq!(project.contained(script).stdout, "");
}

crate::on_namespace_backends!(a_hidden_file_is_not_read_through_stdout);

fn a_hidden_file_is_not_read_through_stdout(project: &Project) {
    project.write(".env", "SECRET");
    project.global_config("jail: {filesystem: {deny_read: [.env]}}");
    let run = format!("{} run --backend {}", crate::rig::binary().display(), project.backend);
    let read = "sh -c 'cat </dev/stdout >&2'";
    project.unjailed(&format!("{run} {read} >>.env")).exits(125).says("denied file");
    project.unjailed(&format!("{run} echo more >>log && {read} >>.env")).exits(0).says("SECRET");
}

crate::on_every_backend!(a_strict_umask_is_kept);

fn a_strict_umask_is_kept(project: &Project) {
    let run = format!("{} run --backend {}", crate::rig::binary().display(), project.backend);
    let made = project.unjailed(&format!("umask 177; {run} touch made && stat -c %a made"));
    assert_eq!(made.ok(), "600");
}
