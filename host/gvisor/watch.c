#include "host/gvisor/watch.h"

#include "host/gvisor/room.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define MEMORY_FILE "/memfd:runsc-memory"
#define FASTEST_BYTES_PER_MS (2 * MIB) /* at which a sandbox takes memory or disk */
#define MIN_REST_MS 10
#define MAX_REST_MS 1000
#define BLOCK_BYTES 512

/* gVisor's kernel keeps its guest's memory in one nameless file, and what that writes in another. */
struct sentry {
    int memory_fd, files_fd;
    char status[32];
};

static void look_at_descriptor(struct sentry *sentry, const char *path) {
    char target[PATH_MAX];
    target[MAX(readlink(path, target, sizeof target - 1), 0)] = '\0';
    if (sentry->files_fd < 0 && text_starts_with(target, ROOM_FILES "/"))
        sentry->files_fd = open(path, O_PATH | O_CLOEXEC);
    if (sentry->memory_fd >= 0 || !text_starts_with(target, MEMORY_FILE)) return;
    char *end;
    snprintf(sentry->status, sizeof sentry->status, "/proc/%ld/status",
             strtol(path + strlen("/proc/"), &end, 10));
    sentry->memory_fd = open(path, O_PATH | O_CLOEXEC);
}

static bool find_sentry(struct sentry *sentry) {
    AUTO(globfree) glob_t found = {0};
    if (sentry->memory_fd < 0 || sentry->files_fd < 0) glob("/proc/[0-9]*/fd/*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) look_at_descriptor(sentry, found.gl_pathv[i]);
    return sentry->memory_fd >= 0 && sentry->files_fd >= 0;
}

static uint64_t stored_bytes(int fd) {
    struct stat status;
    return fstat(fd, &status) < 0 ? 0 : (uint64_t)status.st_blocks * BLOCK_BYTES;
}

/* The supervisor kills jobs that take too much memory, so this is for a guest that has got round it. Returns
 * how long it cannot take to reach a limit. */
static int check_sizes(const struct sentry *sentry, const struct plan *plan, struct error *err) {
    char status[4096];
    read_text_at(AT_FDCWD, sentry->status, status, sizeof status);
    uint64_t memory_bytes = stored_bytes(sentry->memory_fd) + text_number_after(status, "RssAnon:") * KIB;
    uint64_t disk_bytes = stored_bytes(sentry->files_fd), max_memory_bytes = plan->max_host_bytes;
    if (memory_bytes > max_memory_bytes) {
        error_format(err, ENOMEM, "the sandbox took far more than its %llu MiB of memory, and was ended",
                     plan->memory_bytes / MIB);
        return error_remedy(err, "give it more memory");
    }
    if (disk_bytes > plan->disk_bytes) {
        error_format(err, ENOSPC, "the sandbox wrote more than its disk's %llu MiB, and was ended",
                     plan->disk_bytes / MIB);
        return error_remedy(err, "give it a larger disk");
    }
    uint64_t left_bytes = MIN(max_memory_bytes - memory_bytes, plan->disk_bytes - disk_bytes);
    return (int)MIN(MAX(left_bytes / FASTEST_BYTES_PER_MS, MIN_REST_MS), MAX_REST_MS);
}

/* One that the supervisor has no room for is closed, and dialled again. */
static void hand_over(int supervisor_fd) {
    AUTO_CLOSE int fd = accept4(GVISOR_LISTENER_FD, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) send_with_fd(supervisor_fd, "c", 1, fd);
}

/* The files are looked for once the supervisor listens, and so before any job runs. */
int watch_sandbox(const struct runsc *runsc, const struct plan *plan, struct error *err) {
    enum { ENDED, KEEPER, GREETING, LISTENER };
    struct sentry sentry = {-1, -1, ""};
    struct pollfd events[] = {[ENDED] = {pidfd_open(runsc->pid, 0), POLLIN, 0},
                              [KEEPER] = {CONTROL_FD, POLLRDHUP, 0},
                              [GREETING] = {runsc->supervisor_fd, POLLIN, 0},
                              [LISTENER] = {-1, POLLIN, 0}};
    if (events[ENDED].fd < 0) return error_errno(err, "watch runsc");
    for (int rest_ms = -1; poll(events, COUNT_OF(events), rest_ms) >= 0 && !events[ENDED].revents;) {
        if (events[KEEPER].revents) return EXIT_FAILURE;
        if (events[GREETING].revents) {
            events[GREETING].fd = -1;
            if (read(runsc->supervisor_fd, &(char){0}, 1) != 1) continue;
            if (!find_sentry(&sentry))
                return error_set(err, ENOTSUP,
                                 "this runsc keeps its memory and files where kiln cannot measure them");
            events[LISTENER].fd = GVISOR_LISTENER_FD;
        }
        if (events[LISTENER].revents) hand_over(runsc->supervisor_fd);
        if ((rest_ms = check_sizes(&sentry, plan, err)) < 0) return -1;
    }
    int status = 0;
    waitpid(runsc->pid, &status, 0);
    status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (events[LISTENER].fd >= 0) return status;
    error_format(err, ECONNABORTED, "%s exited with status %d before the sandbox had started", plan->vmm[0],
                 status);
    return error_remedy(err, "run `kiln doctor`, or name another runsc in KILN_RUNSC");
}
