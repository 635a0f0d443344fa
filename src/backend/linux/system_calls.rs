//! Which system calls a jail may make.
//!
//! Whatever is not listed answers `ENOSYS`. That leaves out mounts, modules, `bpf`, `io_uring`,
//! the keyring, `userfaultfd`, `perf_event_open`, `setns`, `pidfd_getfd`, opening by handle, the
//! clock, and `clone3`, whose flags a filter cannot read.

use libc::*;

use super::filter::Test::{Is, IsNot, LacksBits, Masked};
use super::filter::{Filter, Verdict};
use super::superuser;
use crate::layer::Layer;

// These have one number on every architecture, and are missing from some of `libc`'s lists.
const CACHESTAT: c_long = 451;
pub(super) const FCHMODAT2: c_long = 452;
const MAP_SHADOW_STACK: c_long = 453;
const FUTEX_WAKE: c_long = 454;
const FUTEX_WAIT: c_long = 455;
const FUTEX_REQUEUE: c_long = 456;

#[cfg(target_arch = "aarch64")]
use self::unnamed::*;
#[cfg(target_arch = "aarch64")]
#[allow(non_upper_case_globals, reason = "named as `libc` names them elsewhere")]
mod unnamed {
    pub const SYS_sendfile: libc::c_long = 71;
    pub const SYS_sync_file_range: libc::c_long = 84;
    pub const SYS_getrlimit: libc::c_long = 163;
    pub const SYS_setrlimit: libc::c_long = 164;
    pub const SYS_fadvise64: libc::c_long = 223;
}

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Open descriptors.
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv,
    SYS_pwritev, SYS_preadv2, SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup,
    SYS_dup3, SYS_fcntl, SYS_flock, SYS_fsync, SYS_fdatasync, SYS_sync, SYS_syncfs,
    SYS_sync_file_range, SYS_ftruncate, SYS_fallocate, SYS_fadvise64, SYS_readahead, SYS_sendfile,
    SYS_splice, SYS_tee, SYS_vmsplice, SYS_copy_file_range, SYS_pipe2, SYS_fstat, SYS_fstatfs,
    SYS_getdents64, SYS_fchdir, SYS_fchmod, SYS_fchown, SYS_fgetxattr, SYS_flistxattr,
    SYS_fsetxattr, SYS_fremovexattr, SYS_io_setup, SYS_io_destroy, SYS_io_submit, SYS_io_cancel,
    SYS_io_getevents,
    // Paths, which mounts and Landlock judge.
    SYS_openat, SYS_openat2, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_faccessat, SYS_faccessat2,
    SYS_readlinkat, SYS_getcwd, SYS_chdir, SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_renameat2,
    SYS_linkat, SYS_symlinkat, SYS_truncate, SYS_fchmodat, SYS_fchownat, SYS_utimensat, SYS_umask,
    SYS_getxattr, SYS_lgetxattr, SYS_listxattr, SYS_llistxattr, SYS_setxattr, SYS_lsetxattr,
    SYS_removexattr, SYS_lremovexattr, SYS_inotify_init1, SYS_inotify_add_watch,
    SYS_inotify_rm_watch,
    // Memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore,
    SYS_mlock, SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_membarrier,
    SYS_memfd_create, SYS_mseal, SYS_mbind, SYS_get_mempolicy, SYS_set_mempolicy, SYS_pkey_alloc,
    SYS_pkey_free, SYS_pkey_mprotect,
    // Processes and threads.
    SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_getpid,
    SYS_getppid, SYS_gettid, SYS_getpgid, SYS_setpgid, SYS_getsid, SYS_setsid,
    SYS_set_tid_address, SYS_set_robust_list, SYS_get_robust_list, SYS_rseq, SYS_futex,
    SYS_futex_waitv, SYS_prctl, SYS_personality, SYS_pidfd_open, SYS_getrlimit, SYS_setrlimit,
    SYS_prlimit64, SYS_getrusage, SYS_times, SYS_getpriority, SYS_setpriority, SYS_ioprio_get,
    SYS_ioprio_set, SYS_getcpu, SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_setaffinity,
    SYS_sched_getattr, SYS_sched_setattr, SYS_sched_getparam, SYS_sched_setparam,
    SYS_sched_getscheduler, SYS_sched_setscheduler, SYS_sched_get_priority_max,
    SYS_sched_get_priority_min, SYS_sched_rr_get_interval,
    // Identity. With no capabilities, these can only keep or shed it.
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups,
    SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid,
    SYS_setfsuid, SYS_setfsgid, SYS_setgroups, SYS_capget, SYS_capset,
    // Debuggers. Landlock keeps them to the jail's own processes.
    SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_kcmp,
    // Programs that confine themselves further.
    SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
    // Signals.
    SYS_kill, SYS_tkill, SYS_tgkill, SYS_pidfd_send_signal, SYS_rt_sigaction, SYS_rt_sigprocmask,
    SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend, SYS_rt_sigtimedwait,
    SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_sigaltstack, SYS_signalfd4,
    SYS_restart_syscall,
    // Time and waiting.
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday,
    SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime,
    SYS_timer_getoverrun, SYS_timer_delete, SYS_timerfd_create, SYS_timerfd_settime,
    SYS_timerfd_gettime, SYS_eventfd2, SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl,
    SYS_epoll_pwait, SYS_epoll_pwait2,
    // Sockets that exist already.
    SYS_bind, SYS_accept, SYS_accept4, SYS_getsockname, SYS_getpeername, SYS_getsockopt,
    SYS_setsockopt, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_recvfrom, SYS_recvmsg,
    SYS_recvmmsg, SYS_shutdown,
    // Facts about the machine.
    SYS_uname, SYS_sysinfo, SYS_getrandom,
    CACHESTAT, FCHMODAT2, MAP_SHADOW_STACK, FUTEX_WAKE, FUTEX_WAIT, FUTEX_REQUEUE, RENAMEAT,
];

#[cfg(target_arch = "x86_64")]
pub(super) const RENAMEAT: c_long = SYS_renameat;
#[cfg(target_arch = "aarch64")]
pub(super) const RENAMEAT: c_long = 38;

/// Older forms of the calls above.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const ALLOWED_ON_X86: &[c_long] = &[
    SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_getdents, SYS_mkdir,
    SYS_rmdir, SYS_mknod, SYS_unlink, SYS_rename, SYS_link, SYS_symlink, SYS_chmod, SYS_chown,
    SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat, SYS_dup2, SYS_pipe, SYS_poll, SYS_select,
    SYS_pause, SYS_alarm, SYS_time, SYS_fork, SYS_vfork, SYS_getpgrp, SYS_arch_prctl,
    SYS_inotify_init, SYS_eventfd, SYS_signalfd, SYS_epoll_create, SYS_epoll_wait,
];

/// System V and POSIX IPC, which only an IPC namespace keeps apart from the host's.
#[rustfmt::skip]
const IPC: &[c_long] = &[
    SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop,
    SYS_semctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink,
    SYS_mq_timedsend, SYS_mq_timedreceive, SYS_mq_notify, SYS_mq_getsetattr,
];

/// Typing into a terminal, driving the console, and loading line disciplines.
pub(super) const TERMINAL_ATTACKS: [u32; 3] = [TIOCSTI as u32, TIOCLINUX as u32, TIOCSETD as u32];

/// The filter of a jail that has namespaces.
pub(super) fn in_namespaces(trace: bool) -> Filter {
    let mut filter = common();
    filter.set(IPC, &Verdict::Allow);
    if Layer::Seccomp.is_missing() {
        filter.set(&(0..=SYS_mseal).collect::<Vec<_>>(), &Verdict::Allow);
        filter.set(&[SYS_connect, SYS_listen], &Verdict::Notify);
    }
    if trace {
        let calls: Vec<c_long> = crate::process::trace::calls().map(|call| call.number).collect();
        filter.set(&calls, &Verdict::Notify);
    }
    if superuser::is_caller() {
        refuse_set_id_files(&mut filter);
    }
    filter
}

pub(super) fn common() -> Filter {
    let mut filter = Filter::refusing_everything();
    filter.set(ALLOWED, &Verdict::Allow);
    #[cfg(target_arch = "x86_64")]
    filter.set(ALLOWED_ON_X86, &Verdict::Allow);

    // The launcher steers connections to the gate, and claims inbound ports.
    filter.set(&[SYS_connect, SYS_listen], &Verdict::Notify);

    // A user namespace would bring capabilities back, and with them most of the kernel.
    let no_user_namespace = vec![vec![LacksBits(0, CLONE_NEWUSER as u32)]];
    filter.set(&[SYS_clone, SYS_unshare], &Verdict::AllowIf(no_user_namespace, EPERM));

    let requests = TERMINAL_ATTACKS.map(|request| IsNot(1, request));
    filter.set(&[SYS_ioctl], &Verdict::AllowIf(vec![requests.into()], EPERM));

    // Other families, such as vsock, are not bound by a network namespace. Route netlink lists
    // the interfaces, which resolvers ask for.
    let family = |family: c_int| Is(0, family as u32);
    let protocol = |protocol: c_int| Is(2, protocol as u32);
    let refusal = Verdict::Refuse(EAFNOSUPPORT);
    let mut cases = vec![
        (vec![family(AF_UNIX)], Verdict::Allow),
        (vec![family(AF_NETLINK), protocol(NETLINK_ROUTE)], Verdict::Allow),
        ([AF_INET, AF_INET6].map(|it| IsNot(0, it as u32)).into(), refusal.clone()),
    ];
    // Protocol 0 means SCTP or DCCP for the other types.
    let usual = [SOCK_STREAM, SOCK_DGRAM].map(|it| vec![Masked(1, 0xf, it as u32), protocol(0)]);
    let named =
        [IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6].map(|it| vec![protocol(it)]);
    cases.extend(usual.into_iter().chain(named).map(|tests| (tests, Verdict::Allow)));
    filter.set(&[SYS_socket], &Verdict::Cases(cases, refusal.into()));
    filter.set(&[SYS_socketpair], &Verdict::AllowIf(vec![vec![family(AF_UNIX)]], EAFNOSUPPORT));
    filter
}

/// A set-ID file that root's jail left in the workspace would give root's user or group to whoever
/// ran it. A filter cannot tell a folder from a file, so the bits are refused for both.
fn refuse_set_id_files(filter: &mut Filter) {
    const SET_ID: u32 = S_ISUID | S_ISGID;
    let plain_mode = |argument| vec![vec![LacksBits(argument, SET_ID)]];
    filter.require(&[SYS_fchmod], &plain_mode(1));
    filter.require(&[SYS_fchmodat, FCHMODAT2, SYS_mknodat], &plain_mode(2));
    // The mode means nothing, and may be anything, unless a file is being made.
    let plain_open = |flags| {
        let makes_nothing = LacksBits(flags, (O_CREAT | (O_TMPFILE & !O_DIRECTORY)) as u32);
        [vec![makes_nothing], vec![LacksBits(flags + 1, SET_ID)]]
    };
    filter.require(&[SYS_openat], &plain_open(2));
    filter.set(&[SYS_openat2], &Verdict::Refuse(ENOSYS));
    #[cfg(target_arch = "x86_64")]
    {
        filter.require(&[SYS_chmod, SYS_creat, SYS_mknod], &plain_mode(1));
        filter.require(&[SYS_open], &plain_open(1));
    }
}
