//! The test hosts that `hosts` sets up. `dnsmasq.conf` has their names, and `nginx.conf` their pages.
#![allow(dead_code, reason = "each test binary uses its own part of the rig")]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU16, Ordering};

use crate::rig::{eventually, root};

pub const PUBLIC: &str = "203.0.113.10";
pub const PRIVATE: &str = "10.9.0.10";
/// The tests' own machine, as the test hosts see it.
pub const OWN: &str = "203.0.113.1";

/// A file of the test hosts, such as `ca.pem`, or `www/NAME`, which is served as `/files/NAME`.
pub fn path(name: &str) -> PathBuf {
    root().join("hosts").join(name)
}

/// The lines of `queries.log`, `requests.log` or `authorizations.log` that hold the text.
pub fn logged(log: &str, text: &str) -> Vec<String> {
    // nginx logs a request after answering it, and before it turns to the next.
    let mut web = TcpStream::connect((PUBLIC, 80)).unwrap();
    web.write_all(b"GET /small HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(web).unwrap();
    let log = std::fs::read(path(log)).unwrap();
    String::from_utf8_lossy(&log)
        .lines()
        .filter(|line| line.contains(text))
        .map(Into::into)
        .collect()
}

/// A number that no other test has, for use as a port or in a name.
pub fn unique() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A server on the test hosts, which runs as the test user until this is dropped.
pub struct Server {
    pub port: u16,
    _shell: UnixStream,
}

impl Server {
    /// Runs a shell script that listens on `$PORT`. `$RIG` is this folder, and it starts in [`path`].
    pub fn start(script: &str) -> Self {
        let port = unique();
        let mut shell = UnixStream::connect(path("shell.sock")).unwrap();
        let rig = root().join("checkout/tests/rig");
        // One compound command, which the shell reads whole before it waits for the hang-up.
        let wrapped = format!(
            "{{ export PORT={port} RIG={} PATH=/usr/bin:/bin:/usr/sbin:/sbin PYTHONDONTWRITEBYTECODE=1
            set -m; (set -e; {script}\n) </dev/null >{port}.log 2>&1 || echo failed &
            set +m; read -r; kill -- -$!; exit; }}\n",
            rig.display()
        );
        shell.write_all(wrapped.as_bytes()).unwrap();
        shell.set_nonblocking(true).unwrap();
        eventually("the server listens", || {
            let failed = shell.read(&mut [0]).is_ok();
            assert!(!failed, "`{script}`: {:#?}", logged(&format!("{port}.log"), ""));
            TcpStream::connect((PUBLIC, port)).is_ok()
        });
        Self { port, _shell: shell }
    }

    /// An ssh server that lets the test user in with this public key.
    pub fn sshd(key: &Path) -> Self {
        Self::start(&format!(
            "ssh-keygen -q -t ed25519 -N '' -f $PORT.key
            /usr/sbin/sshd -De -f /dev/null -p $PORT -h $PWD/$PORT.key -o PidFile=none \
                -o StrictModes=no -o AuthorizedKeysFile={}",
            key.display()
        ))
    }

    /// `origin.py`, whose pages stream, over `http` or `https`.
    pub fn origin(scheme: &str) -> Self {
        Self::start(&format!("python3 $RIG/origin.py {scheme}"))
    }
}
