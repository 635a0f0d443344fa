//! What the broker asks of the launcher, which has the policy and the gate.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use serde::{Deserialize, Serialize};

use super::files::writable::Change;
use crate::egress::{Arrival, OtherCalls, Reception};
use crate::plan::Plan;
use crate::policy::files::rules::FileRules;
use crate::process::channel::Channel;

/// The answer is yes or no.
#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    /// Whether any deny pattern could match in a writable folder.
    HasPatterns,
    /// Whether those patterns permit a change.
    Permits(Change, OsString),
    /// Whether a loopback address means a service of the host.
    IsHosts {
        address: SocketAddr,
        is_served: bool,
    },
    Trace {
        thread: i32,
        number: i64,
        arguments: [u64; 6],
    },
    /// It comes with the socket.
    Listening(u16),
    /// It comes with descriptors, and gets no answer.
    Arrival(Arrival),
}

/// The broker's end. Only the thread that has the broker locked uses it.
pub(super) struct Launcher(pub Channel);

impl Launcher {
    /// Gives nothing once the launcher has gone.
    pub(super) fn ask(&self, question: &Question) -> Option<bool> {
        self.ask_about(question, &[])
    }

    pub(super) fn ask_about(
        &self,
        question: &Question,
        descriptors: &[BorrowedFd<'_>],
    ) -> Option<bool> {
        self.tell(question, descriptors).and_then(|()| self.0.receive()).ok()
    }

    pub(super) fn tell(&self, news: &Question, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.0.send_with(news, descriptors)
    }
}

/// The launcher's end. It serves until the jail has ended.
pub(crate) struct Liaison(JoinHandle<Reception>);

impl Liaison {
    pub(crate) fn start(
        broker: Channel,
        plan: Arc<Plan>,
        reception: Reception,
        tracer: Option<Arc<OtherCalls>>,
    ) -> io::Result<Self> {
        let serve = move || {
            // Signals are the host program's to take, and the proxy's thread inherits this.
            let _ = nix::sys::signal::SigSet::all().thread_block();
            while let Ok((question, descriptors)) = broker.receive_with() {
                let answer = match question {
                    Question::HasPatterns => has_patterns(&plan.rules),
                    Question::Permits(change, path) => permits(&plan.rules, &change, path.as_ref()),
                    Question::IsHosts { address, is_served } => {
                        reception.is_hosts(address, is_served)
                    }
                    Question::Trace { thread, number, arguments } => {
                        tracer.iter().for_each(|see| see(thread as u32, number, arguments));
                        true
                    }
                    Question::Listening(port) => {
                        // A copy that outlived the answer would keep a closed server's port open.
                        descriptors.into_iter().for_each(|server| reception.publish(&server, port));
                        true
                    }
                    Question::Arrival(arrival) => {
                        reception.admit(arrival, descriptors);
                        continue;
                    }
                };
                let _ = broker.send(&answer);
            }
            reception
        };
        std::thread::Builder::new().name("vis-jail-door".into()).spawn(serve).map(Self)
    }

    /// Call it after the jail has ended.
    pub(crate) fn finish(self) {
        self.0.join().iter().for_each(Reception::finish);
    }
}

fn has_patterns(rules: &FileRules) -> bool {
    let denies = &rules.denies;
    let mut writable = rules.grants.keys().filter(|root| rules.is_writable_ground(root));
    !rules.aliases.is_empty()
        || writable.any(|root| denies.is_pending(&denies.follow(denies.start(), root, true).next))
}

fn permits(rules: &FileRules, change: &Change, path: &Path) -> bool {
    let is_free = |is_folder| rules.restriction(path, is_folder).is_none();
    let position = |path| rules.denies.follow(rules.denies.start(), path, true).next;
    match change {
        // The private folders are beyond the patterns.
        _ if !rules.is_writable_ground(path) => true,
        Change::Content | Change::MakeFile => is_free(false),
        Change::Folder | Change::MakeFolder => is_free(true),
        Change::MoveAway { is_folder } | Change::Remove { is_folder } => is_free(*is_folder),
        // A link on a pattern's way would make a denied name lead to a writable file.
        Change::MakeLink => {
            let on_the_way = path.parent().zip(path.file_name());
            let on_the_way = on_the_way
                .is_some_and(|(folder, name)| rules.denies.concerns(&position(folder), name));
            is_free(false) && !(on_the_way && rules.denies.is_pending(&position(path)))
        }
        Change::MoveFolderFrom(source) => {
            let (source, there) = (Path::new(source), position(path));
            let is_the_same = rules.is_writable_ground(source) && position(source) == there;
            let changes_nothing =
                rules.aliases.is_empty() && (is_the_same || !rules.denies.is_pending(&there));
            is_free(true)
                && (changes_nothing || may_all_arrive(rules, source, path).unwrap_or(false))
        }
    }
}

fn may_all_arrive(rules: &FileRules, source: &Path, folder: &Path) -> io::Result<bool> {
    for entry in std::fs::read_dir(source)? {
        let entry = entry?;
        let change = match entry.file_type()? {
            kind if kind.is_dir() => Change::MoveFolderFrom(entry.path().into()),
            kind if kind.is_symlink() => Change::MakeLink,
            _ => Change::MakeFile,
        };
        if !permits(rules, &change, &folder.join(entry.file_name())) {
            return Ok(false);
        }
    }
    Ok(true)
}
