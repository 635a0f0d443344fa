//! A user at a terminal, with an interactive bash.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::Project;

pub const PROMPT: &str = "host> ";

pub struct Terminal {
    master: File,
    shell: Child,
    /// What has been shown since the last thing that was expected.
    unread: String,
}

impl Terminal {
    /// In its shell, `$run` is `vis-jail run` on the project's backend.
    pub fn open(project: &Project) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let side = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut shell = project.command("setsid");
        shell.args(["--ctty", "bash", "--norc", "--noediting", "-i"]);
        shell.env("PS1", PROMPT).env("TERM", "xterm").env("SHELL", "/bin/bash");
        shell.env("vis", super::binary()).env("backend", project.backend);
        shell
            .env("run", format!("{} run --backend {}", super::binary().display(), project.backend));
        let shell = shell.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let mut terminal = Self { master: master.into(), shell, unread: String::new() };
        terminal.resize(24, 80).expect(PROMPT);
        terminal
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn enter(&mut self, line: &str) -> &mut Self {
        self.press(&format!("{line}\r"))
    }

    pub fn resize(&mut self, ws_row: u16, ws_col: u16) -> &mut Self {
        tcsetwinsize(&self.master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        self
    }

    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.master)
            .unwrap()
            .local_modes
            .intersects(LocalModes::ICANON | LocalModes::ECHO)
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        self.until(text);
        self
    }

    /// Waits for `text`, and gives what was shown before it.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !self.unread.contains(text) {
            let left =
                Timespec::try_from(deadline.saturating_duration_since(Instant::now())).unwrap();
            let ready = poll(&mut [PollFd::new(&self.master, PollFlags::IN)], Some(&left)).unwrap();
            let mut shown = [0; 4096];
            let length = if ready > 0 { self.master.read(&mut shown).unwrap_or(0) } else { 0 };
            assert!(length > 0, "never saw {text:?} in {:?}", self.unread);
            self.unread += &String::from_utf8_lossy(&shown[..length]);
        }
        let (before, after) = self.unread.split_once(text).unwrap();
        let (before, after) = (before.to_owned(), after.to_owned());
        self.unread = after;
        before
    }

    /// Waits for the prompt, and checks the last command's status.
    #[track_caller]
    pub fn expect_status(&mut self, status: i32) -> &mut Self {
        self.expect(PROMPT).enter("echo \"status $(($?))\"").expect("\nstatus ");
        assert_eq!(self.until("\r\n"), status.to_string());
        self.expect(PROMPT)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}
