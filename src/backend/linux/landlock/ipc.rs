//! System V shared memory, semaphores and queues, kept apart from the host's.
//!
//! The broker makes each object with no key and keeps the jail's keys itself. The other calls
//! name an object in a register, so most continue if it is the jail's own.

use std::collections::HashMap;
use std::mem::offset_of;

use libc::*;
use rustix::io::{Errno, Result};

use super::broker::{Answer, DONE};
use super::caller::Caller;
use crate::sys::broker::IpcKind;

#[rustfmt::skip]
pub(super) const CALLS: &[c_long] = &[
    SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
    SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl,
];

/// The bits of a mode that would let the host's other users in.
const OTHER_USERS: u8 = 0o077;

/// Whatever is left is removed when it is dropped.
#[derive(Default)]
pub(super) struct Ipc {
    objects: HashMap<(IpcKind, c_int), Object>,
}

struct Object {
    key: key_t,
    size: u64,
}

impl Ipc {
    pub(super) fn answer(&mut self, caller: &Caller) -> Result<Answer> {
        let (number, first) = (caller.0.number, caller.int(0));
        #[allow(non_upper_case_globals, reason = "named as `libc` names them")]
        let (kind, command) = match number {
            SYS_shmget => return self.get(IpcKind::Memory, first, caller.word(1), caller.int(2)),
            SYS_semget => {
                return self.get(IpcKind::Semaphores, first, caller.int(1) as u64, caller.int(2));
            }
            SYS_msgget => return self.get(IpcKind::Queue, first, 0, caller.int(1)),
            SYS_shmctl => (IpcKind::Memory, Some(caller.int(1))),
            SYS_semctl => (IpcKind::Semaphores, Some(caller.int(2))),
            SYS_msgctl => (IpcKind::Queue, Some(caller.int(1))),
            SYS_shmat => (IpcKind::Memory, None),
            SYS_semop | SYS_semtimedop => (IpcKind::Semaphores, None),
            _ => (IpcKind::Queue, None),
        };
        let object = self.objects.get_mut(&(kind, first)).ok_or(Errno::INVAL)?;
        match command {
            Some(IPC_RMID) => {
                kind.remove(first)?;
                // Memory can still be attached for as long as someone has it.
                object.key = IPC_PRIVATE;
                self.forget_the_removed();
                Ok(DONE)
            }
            Some(IPC_SET) => set(caller, kind, first).map(|()| DONE),
            Some(command) if !kind.names_one_object(command) => Err(Errno::INVAL),
            _ if !kind.exists(first) => Err(Errno::INVAL),
            _ => Ok(Answer::Continue),
        }
    }

    fn get(&mut self, kind: IpcKind, key: key_t, size: u64, flags: c_int) -> Result<Answer> {
        if key != IPC_PRIVATE {
            let mut known = self.objects.iter();
            match known.find(|((its_kind, _), object)| *its_kind == kind && object.key == key) {
                Some(_) if flags & IPC_CREAT != 0 && flags & IPC_EXCL != 0 => {
                    return Err(Errno::EXIST);
                }
                Some((_, object)) if size > object.size => return Err(Errno::INVAL),
                Some(((_, id), _)) => return Ok(Answer::Value((*id).into())),
                None if flags & IPC_CREAT == 0 => return Err(Errno::NOENT),
                None => {}
            }
        }
        let id = kind.make(size, flags & !c_int::from(OTHER_USERS))?;
        self.objects.insert((kind, id), Object { key, size });
        Ok(Answer::Value(id.into()))
    }

    /// The kernel gives an id to another object in the end.
    pub(super) fn forget_the_removed(&mut self) {
        self.objects.retain(|(kind, id), _| kind.exists(*id));
    }
}

impl Drop for Ipc {
    fn drop(&mut self) {
        self.objects.keys().for_each(|(kind, id)| _ = kind.remove(*id));
    }
}

/// The new owner and mode are in memory, and neither may open the object to another user.
fn set(caller: &Caller, kind: IpcKind, id: c_int) -> Result<()> {
    let address = caller.word(if kind == IpcKind::Semaphores { 3 } else { 2 });
    let mut status = caller.bytes(address, kind.status_size())?;
    let user = rustix::process::geteuid().as_raw().to_ne_bytes();
    if !status[offset_of!(ipc_perm, uid)..].starts_with(&user) {
        return Err(Errno::PERM);
    }
    // The lowest byte comes first.
    status[offset_of!(ipc_perm, mode)] &= !OTHER_USERS;
    kind.set(id, &status)
}
