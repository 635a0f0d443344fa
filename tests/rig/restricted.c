// The two parts of `restricted` that a script cannot be.
#define _GNU_SOURCE
#include <errno.h>
#include <stddef.h>
#include <sys/syscall.h>

#ifdef LANDLOCK_VERSION
// A library that makes the kernel seem to have an older Landlock.
#include <dlfcn.h>

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    static long (*real)(long, ...);
    if (!real) real = dlsym(RTLD_NEXT, "syscall");
    long result = real(number, a, b, c, d, e, f);
    int asks_version = number == SYS_landlock_create_ruleset && (int)c == 1;
    return asks_version && result > LANDLOCK_VERSION ? LANDLOCK_VERSION : result;
}

#else
// `filter docker|ubuntu COMMAND...` runs a command under a seccomp filter.
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ANSWER(call, error) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), RETURN(SECCOMP_RET_ERRNO | error)
#define REFUSE(call) ANSWER(call, EPERM)
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define NEED_A_CAPABILITY \
    REFUSE(unshare), REFUSE(setns), REFUSE(mount), REFUSE(umount2), REFUSE(pivot_root), \
    REFUSE(fsopen), REFUSE(fsconfig), REFUSE(fsmount), REFUSE(fspick), REFUSE(open_tree), \
    REFUSE(move_mount), REFUSE(mount_setattr)
#define NAMESPACES \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | \
     CLONE_NEWCGROUP)

static struct sock_filter ubuntu[] = {LOAD(nr), NEED_A_CAPABILITY, RETURN(SECCOMP_RET_ALLOW)};

static struct sock_filter docker[] = {
    LOAD(nr), NEED_A_CAPABILITY, ANSWER(clone3, ENOSYS),
    REFUSE(pidfd_getfd), REFUSE(kcmp), REFUSE(process_madvise), REFUSE(open_by_handle_at),
    REFUSE(bpf), REFUSE(perf_event_open), REFUSE(userfaultfd), REFUSE(fanotify_init),
    REFUSE(io_uring_setup), REFUSE(io_uring_enter), REFUSE(io_uring_register),
    REFUSE(keyctl), REFUSE(add_key), REFUSE(request_key),
    REFUSE(mbind), REFUSE(get_mempolicy), REFUSE(set_mempolicy), REFUSE(move_pages),
    REFUSE(init_module), REFUSE(finit_module), REFUSE(delete_module), REFUSE(kexec_load),
    REFUSE(reboot), REFUSE(swapon), REFUSE(swapoff), REFUSE(acct), REFUSE(quotactl), REFUSE(syslog),
    REFUSE(sethostname), REFUSE(setdomainname), REFUSE(settimeofday), REFUSE(clock_settime),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
    LOAD(args[0]),
    BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, NAMESPACES, 0, 1),
    RETURN(SECCOMP_RET_ERRNO | EPERM),
    RETURN(SECCOMP_RET_ALLOW),
};

int main(int count, char **words) {
    struct sock_fprog program = {sizeof docker / sizeof *docker, docker};
    if (count > 1 && !strcmp(words[1], "ubuntu"))
        program = (struct sock_fprog){sizeof ubuntu / sizeof *ubuntu, ubuntu};
    if (count > 2 && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
        !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        execvp(words[2], words + 2);
    perror("filter");
    return 1;
}
#endif
