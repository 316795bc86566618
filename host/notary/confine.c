#include "host/notary/confine.h"

#include "host/notary/terms.h"
#include <seccomp.h>
#include <sys/mman.h>

/* sendto is not here, since with MSG_FASTOPEN it connects. The last few are the C library's and OpenSSL's. */
static const int calls[] = {
    SCMP_SYS(epoll_wait), SCMP_SYS(epoll_ctl),     SCMP_SYS(read),         SCMP_SYS(write),
    SCMP_SYS(recvfrom),   SCMP_SYS(shutdown),      SCMP_SYS(close),        SCMP_SYS(exit_group),
    SCMP_SYS(brk),        SCMP_SYS(munmap),        SCMP_SYS(mremap),       SCMP_SYS(futex),
    SCMP_SYS(getrandom),  SCMP_SYS(getpid),        SCMP_SYS(sysinfo),      SCMP_SYS(rt_sigprocmask),
    SCMP_SYS(time),       SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday), SCMP_SYS(restart_syscall),
};

static int add_rules(scmp_filter_ctx filter) {
    int result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    for (size_t i = 0; i < COUNT_OF(calls) && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, calls[i], 0);
    return result
               ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(recvmsg), 1, SCMP_A0(SCMP_CMP_EQ, NOTARY_FD, 0))
               ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1, SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
}

int notary_confine(struct error *err) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
    if (!filter) return error_set(err, ENOSYS, "start a seccomp filter: not supported here");
    int result = add_rules(filter) ?: seccomp_load(filter);
    seccomp_release(filter);

    errno = -result;
    return result < 0 ? error_errno(err, "load the seccomp filter") : 0;
}
