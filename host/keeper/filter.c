#include "host/keeper/filter.h"

#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define IOCTL_TYPE_MASK 0xff00
#define PREALLOCATING_IOCTLS ('X' << 8) /* FS_IOC_RESVSP and its kin */

/* These answer ENOSYS, on which libraries fall back: from clone3, whose flags a filter cannot see, to clone.
 */
static const char *const absent[] = {
    "add_key",
    "bpf",
    "chroot",
    "clone3",
    "fanotify_init",
    "fsconfig",
    "fsmount",
    "fsopen",
    "fspick",
    "io_uring_enter",
    "io_uring_register",
    "io_uring_setup",
    "keyctl",
    "modify_ldt",
    "mount",
    "mount_setattr",
    "move_mount",
    "name_to_handle_at",
    "open_by_handle_at",
    "open_tree",
    "perf_event_open",
    "personality",
    "pidfd_getfd",
    "pivot_root",
    "process_vm_readv",
    "process_vm_writev",
    "ptrace",
    "request_key",
    "setns",
    "setpgid",
    "setsid",
    "syslog",
    "umount2",
    "unshare",
    "userfaultfd",
    "vmsplice",
};

static void release_filter(scmp_filter_ctx *filter) {
    seccomp_release(*filter);
}

/* Calls that are refused for some values of one argument. */
static const struct {
    int call, error;
    struct scmp_arg_cmp when;
} refused[] = {
    /* A network namespace does not fence in every address family: vsock, for one, is global. */
    {SCMP_SYS(socket), EAFNOSUPPORT, {0, SCMP_CMP_NE, AF_UNIX, 0}},
    {SCMP_SYS(clone), EPERM, {0, SCMP_CMP_MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER}},
    /* With setsid and setpgid, the way to outlive the keeper or its kill. */
    {SCMP_SYS(prctl), EPERM, {0, SCMP_CMP_MASKED_EQ, UINT32_MAX, PR_SET_PDEATHSIG}},
    /* Space beyond a file's end escapes RLIMIT_FSIZE. */
    {SCMP_SYS(fallocate),
     EOPNOTSUPP,
     {1, SCMP_CMP_MASKED_EQ, FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE, FALLOC_FL_KEEP_SIZE}},
    {SCMP_SYS(ioctl), ENOTTY, {1, SCMP_CMP_MASKED_EQ, IOCTL_TYPE_MASK, PREALLOCATING_IOCTLS}},
};

static int add_rules(scmp_filter_ctx filter, bool opens_stdin_to_write) {
    int fault = opens_stdin_to_write ? seccomp_rule_add(filter, SCMP_ACT_ERRNO(STDIN_FILENO),
                                                        SCMP_SYS(openat), 1, SCMP_A2_32(SCMP_CMP_EQ, O_RDWR))
                                     : 0;
    for (size_t i = 0; i < COUNT_OF(refused) && !fault; i++)
        fault = seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(refused[i].error), refused[i].call, 1,
                                       &refused[i].when);
    for (size_t i = 0; i < COUNT_OF(absent) && !fault; i++)
        fault = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), seccomp_syscall_resolve_name(absent[i]), 0);
    return fault;
}

int filter_create(bool opens_stdin_to_write, struct error *err) {
    AUTO(release_filter) scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    AUTO_CLOSE int fd = memfd_create("kiln-filter", MFD_CLOEXEC);
    if (filter && fd >= 0)
        errno = -(add_rules(filter, opens_stdin_to_write) ?: seccomp_export_bpf(filter, fd));
    if (!filter || fd < 0 || errno || lseek(fd, 0, SEEK_SET) < 0)
        return error_errno(err, "make the jail's system call filter");
    return take_fd(&fd);
}
