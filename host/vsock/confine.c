/* Limits the process to moving bytes between descriptors that it has or is given. */
#include "host/vsock/confine.h"

#include <fcntl.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>

/* A system call, allowed where `count` conditions on its arguments all hold. */
struct rule {
    int call;
    unsigned count;
    struct scmp_arg_cmp conditions[2];
};

#define ALLOW(name) \
    { .call = SCMP_SYS(name) }
#define EQUALS(index, value) \
    { .arg = (index), .op = SCMP_CMP_EQ, .datum_a = (scmp_datum_t)(value) }
#define LACKS(index, bits) \
    { .arg = (index), .op = SCMP_CMP_MASKED_EQ, .datum_a = (bits) }

static int add_rules(scmp_filter_ctx filter, int vmm_fd, int listen_fd) {
    const struct rule rules[] = {
        ALLOW(epoll_wait),
        ALLOW(epoll_ctl),
        ALLOW(readv),
        ALLOW(writev),
        ALLOW(write),
        ALLOW(recvfrom),
        ALLOW(shutdown),
        ALLOW(close),
        ALLOW(fstat),
        ALLOW(brk),
        ALLOW(munmap),
        ALLOW(clock_gettime), /* where the clock source has no vDSO */
        ALLOW(exit_group),
        {SCMP_SYS(recvmsg), 1, {EQUALS(0, vmm_fd)}},
        {SCMP_SYS(accept4), 1, {EQUALS(0, listen_fd)}},
        {SCMP_SYS(mmap), 1, {LACKS(2, PROT_EXEC)}},
        {SCMP_SYS(fcntl), 1, {EQUALS(1, F_GET_SEALS)}},
        {SCMP_SYS(fcntl), 2, {EQUALS(1, F_SETFL), EQUALS(2, O_NONBLOCK)}},
    };
    int result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules) && result == 0; rule++)
        result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, rule->call, rule->count, rule->conditions);
    return result;
}

int vsock_confine(int vmm_fd, int listen_fd, struct error *err) {
    /* A core file would hold all of guest RAM, and the VMM runs as the same user and could trace us. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0) return error_errno(err, "forbid core dumps");

    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
    if (!filter) return error_set(err, ENOSYS, "start a seccomp filter: not supported here");
    int result = add_rules(filter, vmm_fd, listen_fd);
    if (result == 0) result = seccomp_load(filter);
    seccomp_release(filter);

    errno = -result;
    return result < 0 ? error_errno(err, "load the seccomp filter") : 0;
}
