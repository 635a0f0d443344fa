//! Which system calls go to the broker, and which more are refused, where there are no namespaces.

use libc::*;

use super::processes::{ADJUSTMENTS, PRIORITIES, Processes, SIGNALS};
use super::sockets::TYPE_BITS;
use super::{files, ipc};
use crate::backend::linux::filter::Test::{self, Is, IsNot, IsNull, LacksBits, Masked};
use crate::backend::linux::filter::Verdict::{Allow, Notify, Refuse};
use crate::backend::linux::filter::{Filter, Verdict};
use crate::backend::linux::system_calls::{self, TERMINAL_ATTACKS};

const F_SETOWN_EX: u32 = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;

/// The families of `ioctl` requests that belong to file systems. Many change a file through a
/// descriptor that is only open for reading: its flags, say, or the subvolumes in it.
const FILE_SYSTEM_REQUESTS: &[u8] =
    &[b'f', b'v', b'X', b'r', b'n', b'o', 0x83, 0x94, 0x97, 0xbc, 0xcf, 0xf5];
/// Those among them that only read, or that need a descriptor open for writing.
const HARMLESS_REQUESTS: &[u32] = &[
    FS_IOC_GETFLAGS as u32,
    FS_IOC_GETVERSION as u32,
    FICLONE as u32,
    FICLONERANGE as u32,
    0xc020_660b, // FS_IOC_FIEMAP
    0x801c_581f, // FS_IOC_FSGETXATTR
];

pub(super) fn filter(processes: Processes, kill_pass: [u32; 2], trace: bool) -> Filter {
    let mut filter = system_calls::common();
    hold_files(&mut filter);
    hold_sockets(&mut filter);
    hold_processes(&mut filter, processes, kill_pass);
    filter.set(ipc::CALLS, &Notify);
    filter.set(&[SYS_shmdt], &Allow);
    if trace {
        let calls: Vec<c_long> = crate::process::trace::calls().map(|call| call.number).collect();
        filter.set(&calls, &Notify);
    }
    // The broker would act outside a command's own sandbox, which must not seem to hold.
    filter.set(&[SYS_landlock_create_ruleset, SYS_landlock_add_rule], &Refuse(EOPNOTSUPP));
    // Were the init killed, a command's own listener could take over and let every call continue.
    let listens = has_flag(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int);
    filter.set(&[SYS_seccomp], &cases([(vec![listens], Refuse(EBUSY))], Allow));
    // The broker could no longer read the caller's arguments.
    let hides = vec![Is(0, PR_SET_DUMPABLE as u32), Is(1, 0)];
    filter.set(&[SYS_prctl], &cases([(hides, Refuse(0))], Allow));
    filter
}

fn cases(cases: impl IntoIterator<Item = (Vec<Test>, Verdict)>, otherwise: Verdict) -> Verdict {
    Verdict::Cases(cases.into_iter().collect(), otherwise.into())
}

fn has_flag(argument: u8, flag: c_int) -> Test {
    Masked(argument, flag as u32, flag as u32)
}

fn hold_files(filter: &mut Filter) {
    filter.set(files::CHANGES, &Notify);
    filter.set(files::OLDER_CHANGES, &Notify);
    let open = |flags| {
        let only_reads = LacksBits(flags, (O_ACCMODE | O_CREAT | O_TRUNC) as u32);
        cases([(vec![only_reads], Allow)], Notify)
    };
    filter.set(&[SYS_openat], &open(2));
    #[cfg(target_arch = "x86_64")]
    filter.set(&[SYS_open], &open(1));
    // Programs ask before they choose where to write.
    let access = |mode| cases([(vec![has_flag(mode, W_OK)], Notify)], Allow);
    filter.set(&[SYS_faccessat, SYS_faccessat2], &access(2));
    #[cfg(target_arch = "x86_64")]
    filter.set(&[SYS_access], &access(1));
    // Its flags are in memory.
    filter.set(&[SYS_openat2], &Refuse(ENOSYS));

    let request = |request: u32, verdict: Verdict| (vec![Is(1, request)], verdict);
    let family = |family: &u8| (vec![Masked(1, 0xff00, u32::from(*family) << 8)], Refuse(ENOTTY));
    // Two of them choose who is signalled, by an argument in memory.
    let refused = TERMINAL_ATTACKS.into_iter().chain([FIOSETOWN, SIOCSPGRP]);
    let requests = refused
        .map(|it| request(it, Refuse(EPERM)))
        // Libraries then open the terminal by its name, which goes to the broker.
        .chain([request(TIOCGPTPEER as u32, Refuse(ENOSYS))])
        .chain(HARMLESS_REQUESTS.iter().map(|it| request(*it, Allow)))
        .chain(FILE_SYSTEM_REQUESTS.iter().map(family));
    filter.set(&[SYS_ioctl], &cases(requests, Allow));
}

fn hold_sockets(filter: &mut Filter) {
    filter.set(&[SYS_socket, SYS_bind, SYS_connect, SYS_listen], &Notify);
    filter.set(&[SYS_getsockname, SYS_getpeername], &Notify);
    let pair = |kind: c_int| {
        (vec![Is(0, AF_UNIX as u32), Masked(1, TYPE_BITS as u32, kind as u32)], Allow)
    };
    filter.set(&[SYS_socketpair], &cases([pair(SOCK_STREAM), pair(SOCK_SEQPACKET)], Notify));

    // TCP Fast Open connects without `connect`. The rest is held only to serve datagrams, so the
    // sends that are plainly a stream's go straight through.
    let send = |flags, of_a_stream| {
        let fast_open = (vec![has_flag(flags, MSG_FASTOPEN)], Refuse(EOPNOTSUPP));
        cases([fast_open, (vec![of_a_stream], Allow)], Notify)
    };
    filter.set(&[SYS_sendto], &send(3, IsNull(4)));
    filter.set(&[SYS_sendmsg], &send(2, has_flag(2, MSG_NOSIGNAL)));
    filter.set(&[SYS_sendmmsg], &send(3, has_flag(3, MSG_NOSIGNAL)));

    let refused = [
        (IPPROTO_TCP, TCP_FASTOPEN_CONNECT),
        // The broker sets these, to tell the jail's servers from the host's.
        (IPPROTO_IP, IP_MINTTL),
        (IPPROTO_IPV6, IPV6_MINHOPCOUNT),
        // Source routes, and news of the host's network.
        (IPPROTO_IP, IP_OPTIONS),
        (IPPROTO_IPV6, IPV6_RTHDR),
        (SOL_NETLINK, NETLINK_ADD_MEMBERSHIP),
        // Joining a multicast group announces the group's address on the host's network.
        (IPPROTO_IP, IP_ADD_MEMBERSHIP),
        (IPPROTO_IP, IP_ADD_SOURCE_MEMBERSHIP),
        (IPPROTO_IP, MCAST_JOIN_GROUP),
        (IPPROTO_IP, MCAST_JOIN_SOURCE_GROUP),
        (IPPROTO_IPV6, IPV6_ADD_MEMBERSHIP),
        (IPPROTO_IPV6, IPV6_JOIN_ANYCAST),
        (IPPROTO_IPV6, MCAST_JOIN_GROUP),
        (IPPROTO_IPV6, MCAST_JOIN_SOURCE_GROUP),
    ];
    // They would undo the broker's mark on a server, and mean nothing on loopback.
    let ignored = [(IPPROTO_IP, IP_TTL), (IPPROTO_IPV6, IPV6_UNICAST_HOPS)];
    let answer = |errno| {
        move |(level, name): (c_int, c_int)| {
            (vec![Is(1, level as u32), Is(2, name as u32)], Refuse(errno))
        }
    };
    let options = refused.map(answer(ENOPROTOOPT)).into_iter().chain(ignored.map(answer(0)));
    filter.set(&[SYS_setsockopt], &cases(options, Allow));
}

fn hold_processes(filter: &mut Filter, processes: Processes, kill_pass: [u32; 2]) {
    let signal = if processes.is_scoped {
        // The scope takes in the supervisor, which these targets would reach.
        let group = rustix::process::getpgrp().as_raw_pid();
        let targets = [processes.supervisor.as_raw_pid(), -group, -1];
        cases([(targets.map(|target| IsNot(0, target as u32)).into(), Allow)], Notify)
    } else {
        Notify
    };
    filter.set(SIGNALS, &signal);
    if !processes.is_scoped {
        // A command can hold the broker up, and must still be timed out.
        let is_supervisors = vec![Is(2, kill_pass[0]), Is(3, kill_pass[1])];
        filter.set(&[SYS_kill], &cases([(is_supervisors, Allow)], Notify));
    }
    filter.set(&[SYS_pidfd_send_signal], &Notify);
    // The second takes the owner from memory.
    let owners =
        [(vec![Is(1, F_SETOWN as u32)], Notify), (vec![Is(1, F_SETOWN_EX)], Refuse(EINVAL))];
    filter.set(&[SYS_fcntl], &cases(owners, Allow));

    filter.set(ADJUSTMENTS, &cases([(vec![Is(0, 0)], Allow)], Notify));
    for &(call, thread) in PRIORITIES {
        filter.set(&[call], &cases([(vec![Is(0, thread as u32), Is(1, 0)], Allow)], Notify));
    }
}
