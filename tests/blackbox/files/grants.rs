//! Roots, the private folders, `~/.vis`, sockets, devices and the keychain.

use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixListener;
use std::process::Stdio;

use super::{Files, Session};
use crate::rig::{Finish, Project, eventually};

crate::on_every_backend!(
    what_a_jail_leaves_in_its_home_cannot_steer_the_next,
    the_keychain_is_the_only_service_on_the_bus,
    many_jails_of_one_project_start_at_once,
    a_read_only_root_holds_inside_a_writable_one,
    a_planted_link_never_becomes_a_grant,
    a_missing_root_is_a_warning,
    vis_keeps_its_secrets,
    clean_removes_the_private_folders,
    only_listed_sockets_can_be_reached,
);
crate::on_namespace_backends!(
    the_private_folders_persist_per_project,
    a_writable_home_cannot_reach_the_policy,
    a_listed_device_appears,
    clean_removes_a_tree_of_any_depth,
);

fn text(project: &Project, path: &str) -> String {
    project.path(path).display().to_string()
}

fn a_read_only_root_holds_inside_a_writable_one(project: &Project) {
    project.write("vendor/lib/code", "text");
    let flags = ["--ro", &text(project, "vendor/lib")];
    project.jailed_with(&flags, "cat vendor/lib/code && touch vendor/new").ok();
    project.contained_with(&flags, "touch vendor/lib/new");
    project.contained_with(&flags, "mv vendor old");
}

fn a_planted_link_never_becomes_a_grant(project: &Project) {
    project.write("~/private/key", "secret");
    project.write("~/other/file", "");
    project.jailed(&format!("ln -s {} docs", text(project, "~/private"))).ok();
    let (docs, other, key) =
        (text(project, "docs"), text(project, "~/other"), text(project, "~/private/key"));
    project
        .contained_with(&["--ro", &docs], &format!("cat {key}"))
        .says("could have made the link");
    // Nor for another project, to which the first is no longer writable.
    project.contained_with(&["-C", &other, "--rw", &docs], &format!("cat {key}"));

    project.vis_jail(&["clean", "--forget", "."]).outcome().ok();
    project.jailed_with(&["-C", &other, "--ro", &docs], &format!("cat {docs}/key")).ok();
}

fn a_missing_root_is_a_warning(project: &Project) {
    project.global_config(
        "workspace:\n  filesystem: [{id: a, path: ~/needed}, {id: b, path: ~/extra, optional: true}]\n\
         jail: {filesystem: {allow: [a, b]}}",
    );
    let outcome = project.jailed("true");
    assert!(!outcome.exits(0).says("needed").stderr.contains("extra"));
}

fn vis_keeps_its_secrets(project: &Project) {
    for path in ["python/lib", "auth.json", "vis.mdb/data", "extensions/tool", "notes/todo"] {
        project.write(format!("~/.vis/{path}"), "text");
    }
    let vis = text(project, "~/.vis");
    project.jailed(&format!("cat {vis}/python/lib")).ok();
    project.contained(&format!("touch {vis}/python/new"));
    project.contained(&format!("cat {vis}/notes/todo"));

    let flags =
        ["--rw", &vis, "--ro", &format!("{vis}/auth.json"), "--rw", &format!("{vis}/vis.mdb")];
    project
        .jailed_with(&flags, &format!("touch {vis}/notes/new && cat {vis}/extensions/tool"))
        .exits(0)
        .says("never granted");
    for script in ["cat {}/auth.json", "cat {}/vis.mdb/data", "touch {}/extensions/new"] {
        project.contained_with(&flags, &script.replace("{}", &vis));
    }
}

fn clean_removes_the_private_folders(project: &Project) {
    project.write("keep", "text");
    project
        .jailed("mkdir -p ~/go/mod && touch ~/go/mod/f && chmod 0 ~/go/mod && ln -s $PWD ~/link")
        .ok();
    project.jailed_with(&["--home", "tool"], "touch ~/login").ok();
    let session = Session::start(project);
    project.vis_jail(&["clean"]).outcome().exits(125).says("a jail is using it");
    session.end();
    project.vis_jail(&["clean"]).outcome().exits(0).prints("Removed");
    project.jailed("test ! -e ~/go && cat keep").ok();
    project.jailed_with(&["--home", "tool"], "test -e ~/login").ok();
    project.vis_jail(&["clean", "--home", "tool"]).outcome().ok();
    project.jailed_with(&["--home", "tool"], "test ! -e ~/login").ok();
}

fn clean_removes_a_tree_of_any_depth(project: &Project) {
    // No path is long enough to name the locked folder at the bottom.
    let plant = "import os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')\n\
                 os.mkdir('last'); os.chmod('.', 0)";
    project.jailed(&format!("cd && python3 -c \"{plant}\"")).ok();
    project.vis_jail(&["clean"]).outcome().exits(0).prints("Removed");
    project.jailed("test ! -e ~/d").ok();
}

fn only_listed_sockets_can_be_reached(project: &Project) {
    let _servers = ["~/listed", "~/unlisted", "inside"]
        .map(|it| UnixListener::bind(project.path(it)).unwrap());
    drop(UnixListener::bind(project.path("stale")).unwrap());
    project.filesystem(&format!("sockets: [~/listed], {}: ['**/.env']", project.strongest_deny()));
    let connect = |it| {
        format!(
            "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{}\")'",
            text(project, it)
        )
    };
    project.jailed(&connect("~/listed")).ok();
    project.contained(&connect("~/unlisted"));
    project.contained(&connect("inside"));
    project.jailed("rm stale").ok();
}

fn the_private_folders_persist_per_project(project: &Project) {
    project.write("~/.bashrc", "host");
    project.write("~/other/file", "");
    project.jailed("echo jail > ~/.bashrc && mkdir ~/.cache && echo temp > /tmp/kept-by-jail").ok();
    assert_eq!(project.jailed("cat ~/.bashrc /tmp/kept-by-jail").ok(), "jail\ntemp");
    assert_eq!(project.read("~/.bashrc"), "host");
    assert!(!project.path("~/.cache").exists() && !project.path("/tmp/kept-by-jail").exists());

    let other = text(project, "~/other");
    project.jailed_with(&["-C", &other], "test ! -e ~/.bashrc -a ! -e /tmp/kept-by-jail").ok();
    project.jailed_with(&["--home", "tool"], "touch ~/login").ok();
    project.jailed_with(&["--home", "tool", "-C", &other], "test -e ~/login").ok();
    project.run(&["mktemp"]).env("TMPDIR", "/tmp/not/there").outcome().ok();
}

fn what_a_jail_leaves_in_its_home_cannot_steer_the_next(project: &Project) {
    for path in ["~/a/data/file", "~/b/data/file", "~/c/data/file", "~/victim/file"] {
        project.write(path, "text");
    }
    let victim = text(project, "~/victim");
    project.jailed(&format!("ln -s {victim} ~/a && mkfifo ~/b && mkdir ~/c && chmod 0 ~/c ~")).ok();
    let [a, b, c] = ["~/a/data", "~/b/data", "~/c/data"].map(|it| text(project, it));
    project.jailed_with(&["--ro", &a, "--ro", &b, "--ro", &c], "cat ~/[abc]/data/file").ok();
    assert_eq!(project.unjailed("ls ~/victim").ok(), "file");
}

fn many_jails_of_one_project_start_at_once(project: &Project) {
    project.repository();
    project.filesystem(&format!("{}: ['**/.env']", project.strongest_deny()));
    let start = |n| project.run(&["-c", &format!("touch ~/made{n}")]).spawn().unwrap();
    let jails: Vec<_> = (0..12).map(start).collect();
    jails.into_iter().for_each(|mut jail| assert!(jail.wait().unwrap().success()));
    assert_eq!(project.jailed("ls ~/made* | wc -l").ok(), "12");
}

fn a_writable_home_cannot_reach_the_policy(project: &Project) {
    let flags = ["--rw", &text(project, "~")];
    project
        .jailed_with(
            &flags,
            "touch ~/file; mkdir -p ~/.vis; echo 'jail: {enabled: false}' > ~/.vis/vis.yml",
        )
        .ok();
    assert!(project.path("~/file").exists() && !project.path("~/.vis/vis.yml").exists());
    project.jailed_with(&flags, "! mv ~/.vis ~/old").ok();
    project.contained_with(&flags, "find ~ -name 'writable.v1' | grep .");
}

fn a_listed_device_appears(project: &Project) {
    let others = "find /dev -maxdepth 1 -type c | grep -vE 'null|zero|full|random|tty|ptmx|console' | head -1";
    let device = project.unjailed(others).ok().to_owned();
    project.contained(&format!("test -c '{device}'"));
    project.filesystem(&format!("devices: [{device}, /etc/passwd]"));
    project.jailed(&format!("test -c {device}")).exits(0).says("not a device");
}

fn the_keychain_is_the_only_service_on_the_bus(project: &Project) {
    let address = format!("unix:path={}/bus", project.outside.display());
    let mut bus = project.command("dbus-daemon");
    bus.args(["--session", "--print-address", "--address", &address])
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut bus = bus.spawn().unwrap();
    BufReader::new(bus.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let on_the_bus = |mut command: std::process::Command, script: &str| {
        command.args(["-c", script]).env("DBUS_SESSION_BUS_ADDRESS", &address).outcome()
    };
    let start = crate::rig::START_KEYRING;
    let store = &format!("{start}; printf hunter2 | secret-tool store --label=t service t");
    on_the_bus(project.command("sh"), store).ok();

    let lookup = "echo started; secret-tool lookup service t";
    let other = "echo started; \
                 dbus-send --print-reply --dest=org.freedesktop.DBus /org/freedesktop/DBus org.freedesktop.DBus.UpdateActivationEnvironment dict:string:string:A,b";
    assert_eq!(on_the_bus(project.run(&[]), lookup).stdout, "started\n");
    project.global_config("jail: {keychain: true}");
    assert_eq!(on_the_bus(project.run(&[]), lookup).ok(), "started\nhunter2");
    on_the_bus(project.run(&[]), other).exits(1).prints("started");
    on_the_bus(project.command("sh"), other).ok();

    let mut shell = project.run(&["sh"]);
    shell.env("DBUS_SESSION_BUS_ADDRESS", &address);
    let mut session = Session::of(shell);
    let relay_runs = || {
        project
            .command("pgrep")
            .args(["-f", &format!("xdg-dbus-proxy.*{address}")])
            .outcome()
            .status
            .success()
    };
    assert!(relay_runs());
    session.jail.kill().unwrap();
    eventually("the relay has ended", || !relay_runs());
    bus.kill().unwrap();
    bus.wait().unwrap();
    project.jailed("true").exits(0).says("no session bus");
}

#[test]
fn the_fix_for_reading_an_absent_file_is_no_wider_than_that_file() {
    let project = Project::new();
    let file = project.path("~/.ssh/absent").display().to_string();
    project.vis_jail(&["why", "read", &file]).outcome().exits(1).prints(&format!("--ro {file}\n"));
}

#[cfg(target_os = "linux")]
crate::on_every_backend!(a_grant_in_shared_memory_is_the_hosts);

#[cfg(target_os = "linux")]
fn a_grant_in_shared_memory_is_the_hosts(project: &Project) {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let [folder_path, file_path] = [folder.path(), file.path()].map(|it| it.to_str().unwrap());
    project.link("target", folder_path);
    let script = format!("echo one >>{file_path} && mkdir target/x && echo two >target/x/y");
    project.jailed_with(&["--rw", folder_path, "--rw", file_path], &script).ok();
    assert_eq!(project.unjailed(&format!("cat {file_path} {folder_path}/x/y")).ok(), "one\ntwo");
    let moves = format!("python3 -c 'import os; os.rename(\"target/x\", \"{folder_path}-moved\")'");
    project.jailed_with(&["--rw", folder_path], &moves).says("cross-device");
}
