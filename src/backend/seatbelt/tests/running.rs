//! The backend at work on Linux, around a `sandbox-exec` that confines nothing.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::time::{Duration, Instant};

use super::User;
use crate::config::Loader;
use crate::{Backend, Error, Jail};

fn start(loader: &Loader) -> Result<Jail, Error> {
    assert!(std::env::var_os("VIS_JAIL_RIG").is_some(), "run the tests with `cargo test`");
    Jail::builder(loader.load().unwrap()).backend(Backend::Seatbelt).start()
}

#[track_caller]
fn printed(jail: &Jail, script: &str) -> String {
    let output = jail.shell(script).timeout(Duration::from_secs(60)).output().unwrap();
    assert!(output.exit.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

/// Gives the `/proc` folder of a process that has lost its parent and its session.
fn start_daemon(jail: &Jail) -> String {
    let folder = format!("/proc/{}", printed(jail, "setsid sleep 600 >/dev/null 2>&1 & echo $!"));
    assert!(Path::new(&folder).exists());
    folder
}

#[track_caller]
fn eventually_gone(path: &str) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while Path::new(path).symlink_metadata().is_ok() {
        assert!(Instant::now() < deadline, "{path} is still there");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Answers each request with its own head.
fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = write!(client, "HTTP/1.0 200 OK\r\n\r\n{}", head.join("\n"));
        }
    });
    port
}

#[test]
fn a_missing_program_is_told_from_one_that_cannot_run() {
    let user = User::new();
    let jail = start(&user.loader("")).unwrap();
    let run = |program: &str| jail.command(program).output().map(drop);
    assert!(matches!(run("no-such-program"), Err(Error::NotFound { .. })));
    user.write("plain", "");
    assert!(matches!(run("./plain"), Err(Error::NotExecutable { .. })));
    assert_eq!(printed(&jail, "sh -c 'exit 71'; echo $? $VIS_JAIL"), "71 1");
}

#[test]
fn nothing_starts_unless_the_profile_is_seen_to_apply() {
    let user = User::new();
    // The stand-in fails for the first of these ports, and does nothing for the second.
    for (port, cause) in [(1, "sandbox_apply: Operation not permitted"), (2, "could be opened")] {
        let error = start(&user.loader("").host_port(port)).unwrap_err();
        assert!(matches!(error, Error::Unenforceable { .. }), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_end_leaves_no_process_and_no_file() {
    let user = User::new();
    for ending in ["", "kill -KILL $PPID; sleep 600", "kill -STOP $PPID; sleep 600"] {
        let jail = start(&user.loader("")).unwrap();
        let (daemon, link) = (start_daemon(&jail), printed(&jail, "echo $TMPDIR"));
        let folder = printed(&jail, "ls -d \"$(dirname \"$(readlink $TMPDIR)\")\"/vis-jail-*");
        match ending {
            "" => jail.stop(),
            attack => assert!(!jail.shell(attack).output().is_ok_and(|it| it.exit.success())),
        }
        [daemon, link, folder].iter().for_each(|path| eventually_gone(path));
    }
}

#[test]
fn a_limit_kills_orphans_too_and_the_jail_goes_on() {
    let user = User::new();
    let jail = start(&user.loader("limits: {processes: 8}")).unwrap();
    let daemon = start_daemon(&jail);
    let output =
        jail.shell("for i in 1 2 3 4 5 6 7 8 9; do sleep 600 & done; wait").output().unwrap();
    assert!(!output.exit.success());
    eventually_gone(&daemon);
    assert_eq!(printed(&jail, "echo again"), "again");
}

#[test]
fn a_restriction_that_comes_too_late_is_refused() {
    let user = User::new();
    let jail = start(&user.loader("")).unwrap();
    let error = jail.protect(user.write("log", "")).unwrap_err();
    assert!(error.to_string().contains("cannot change once it applies"), "{error}");
}

#[test]
fn the_private_folders_last_and_hold_the_users_settings() {
    let user = User::new();
    user.write("~/dotfiles/gitconfig", "[user]\nname = Alice\n");
    std::os::unix::fs::symlink("dotfiles/gitconfig", user.path("~/.gitconfig")).unwrap();
    user.write("~/.npmrc", "registry=https://npm.test/\n//npm.test/:_authToken=secret\n");
    user.write("~/.yarnrc.yml", "npmRegistryServer: https://yarn.test\n");
    let loader = user.loader("");
    let settings = "git config user.name; cat \"$NPM_CONFIG_GLOBALCONFIG\" ~/.yarnrc.yml";
    let expected = "Alice\nregistry=https://npm.test/\nnpmRegistryServer: \"https://yarn.test\"";

    let jail = start(&loader).unwrap();
    assert_eq!(printed(&jail, settings), expected);
    printed(&jail, "echo kept >~/cache; echo too >$TMPDIR/file");
    assert!(!user.path("~/cache").exists());
    printed(&jail, "python3 -c 'import multiprocessing; multiprocessing.Manager().shutdown()'");
    // A later launch must not write through what a jail has left in its way.
    let victim = user.write("~/victim", "mine");
    let plant = format!("ln -sf '{}' \"$NPM_CONFIG_GLOBALCONFIG\"", victim.display());
    printed(&jail, &plant);
    jail.stop();

    let jail = start(&loader).unwrap();
    assert_eq!(printed(&jail, "cat ~/cache $TMPDIR/file"), "kept\ntoo");
    assert_eq!(printed(&jail, settings), expected);
    assert_eq!(std::fs::read_to_string(victim).unwrap(), "mine");
}

#[test]
fn the_jails_certificate_is_in_a_file_of_its_own() {
    let user = User::new();
    let loader = user.loader("network: {rules: [{host: a.test, access: read-only}]}");
    let (first, second) = (start(&loader).unwrap(), start(&loader).unwrap());
    let last_certificate = |jail| printed(jail, "tail -n 8 \"$SSL_CERT_FILE\"");
    assert!(last_certificate(&first).ends_with("END CERTIFICATE-----"));
    assert_ne!(last_certificate(&first), last_certificate(&second));
}

#[test]
fn the_proxy_answers_only_to_its_own_token() {
    let (user, port) = (User::new(), echo_server());
    let loader = user.loader("").host_port(port);
    let (jail, other) = (start(&loader).unwrap(), start(&loader).unwrap());
    let parts =
        |jail| printed(jail, "echo ${http_proxy#http://}").split('@').map(String::from).collect();
    let (own, others): (Vec<_>, Vec<_>) = (parts(&jail), parts(&other));

    for lane in ["-x http://", "-p -x http://", "--proxy-anyauth -x http://", "-x socks5h://"] {
        let fetch = |credentials: &str| {
            let proxy = format!("{lane}{credentials}{}", own[1]);
            printed(
                &jail,
                &format!("curl -fs --noproxy '' {proxy} localhost:{port}/x || echo refused"),
            )
        };
        let head = fetch(&format!("{}@", own[0]));
        assert!(head.starts_with("GET /x") && !head.contains("Authorization"), "{lane}: {head}");
        for wrong in
            ["".into(), "jail:@".into(), format!("{}@", others[0]), format!("{}0@", own[0])]
        {
            assert_eq!(fetch(&wrong), "refused", "{lane}{wrong}");
        }
    }
    for client in
        ["wget -qO-", "python3 -c 'import requests, sys; print(requests.get(sys.argv[1]).text)'"]
    {
        let head =
            printed(&jail, &format!("unset no_proxy NO_PROXY; {client} http://localhost:{port}/y"));
        assert!(head.starts_with("GET /y"), "{client}: {head}");
    }
}

#[test]
fn git_reaches_an_ssh_server_through_the_connector() {
    let user = User::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let server = user.path("~/server").display().to_string().replace("my home/", "");
    let set_up = format!(
        "set -e; mkdir {server}; cd {server}
        for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done
        git init -q repository; head -c 3000000 /dev/urandom >repository/large
        git -C repository add .; git -C repository -c user.name=a -c user.email=a@b commit -qm one
        /usr/sbin/sshd -f /dev/null -h $PWD/host -p {port} -o ListenAddress=127.0.0.1 \
            -o AuthorizedKeysFile=$PWD/user.pub -o StrictModes=no -o PidFile=$PWD/pid
        until [ -s pid ]; do sleep 0.01; done
        echo \"[localhost]:{port} $(cat host.pub)\""
    );
    // The server ends with this jail.
    let outside = start(&user.loader("")).unwrap();
    user.write("~/.ssh/known_hosts", &printed(&outside, &set_up));
    let alias =
        format!("Host forge\nHostName localhost\nPort {port}\nIdentityFile {server}/user\n");
    user.write("~/.ssh/config", &alias);
    let clone = format!("git clone -q forge:{server}/repository copy");

    let closed = start(&user.loader("profiles: [ssh]")).unwrap();
    let refusal = printed(&closed, &format!("! {clone} 2>&1"));
    assert!(refusal.contains(&format!("vis-jail: refused localhost:{port}")), "{refusal}");

    let open = start(&user.loader("profiles: [ssh]").host_port(port)).unwrap();
    printed(&open, &format!("{clone} && cmp copy/large {server}/repository/large"));
}
