#include "host/keeper/rootfs.h"

#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>

static void stop_if_broker_does(pid_t converter) {
    AUTO_CLOSE int process_fd = pidfd_open(converter, 0);
    struct pollfd events[] = {{process_fd, POLLIN, 0}, {CONTROL_FD, POLLRDHUP, 0}};
    if (process_fd >= 0 && poll(events, COUNT_OF(events), -1) > 0 && !events[0].revents)
        killpg(converter, SIGTERM);
}

/* The converter makes no file for what is a disk already. */
int rootfs_as_disk(const struct plan *plan, char path[static PATH_MAX], struct error *err) {
    if (plan->converter[0]) {
        AUTO_CLOSE int log_fd = memfd_create("kiln-output", MFD_CLOEXEC);
        if (log_fd < 0 || text_format(path, PATH_MAX, "%s/%s/root.img", plan->sandboxes, plan->id) < 0)
            return error_errno(err, "make a disk of %s", plan->image);
        /* Without kiln's initramfs, the supervisor can only come from the rootfs. */
        const char *const argv[] = {plan->converter, plan->image, path, plan->modules[0] ? NULL : "baked",
                                    NULL};
        struct spawn spawn = {
            .argv = argv, .fds = (const int[]){-1, log_fd, log_fd}, .fd_count = 3, .own_session = true};
        pid_t pid = program_spawn(&spawn, err);
        if (pid < 0) return -1;
        stop_if_broker_does(pid);
        char output[sizeof err->message];
        if (program_collect(pid, plan->converter, log_fd, output, sizeof output, err) < 0) return -1;
        if (access(path, F_OK) == 0) return 0;
    }
    return text_format(path, PATH_MAX, "%s", plan->image) < 0 ? error_errno(err, "%s", plan->image) : 0;
}
