/* Contains each job in a cgroup (version 2) of its own, all under one parent. */
#include "guest/kernel.h"
#include "guest/platform.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define MOUNT "/sys/fs/cgroup"

static char parent[PATH_MAX];
static int parent_fd = -1;
static uint64_t cells_made;

/* Jobs meet their parent's limit while the supervisor and the kernel still have memory to work with. */
static uint64_t memory_for_jobs(void) {
    char text[512];
    read_text_at(AT_FDCWD, "/proc/meminfo", text, sizeof text);
    uint64_t available = text_number_after(text, "MemAvailable:") * KIB;
    return available - MIN(available / 4, 12 * MIB + available / 64);
}

/* The other two only add fair shares of the CPU and totals for I/O. */
static int enable_controllers(int fd, struct error *err) {
    write_text_at(fd, "cgroup.subtree_control", "+cpu");
    write_text_at(fd, "cgroup.subtree_control", "+io");
    if (write_text_at(fd, "cgroup.subtree_control", "+memory") < 0)
        return kernel_lacks("CONFIG_MEMCG, or it is not free for cgroup v2", err);
    if (write_text_at(fd, "cgroup.subtree_control", "+pids") < 0)
        return kernel_lacks("CONFIG_CGROUP_PIDS, or it is not free for cgroup v2", err);
    return 0;
}

/* As PID 1 that is the root; as a service, the one that was delegated. Only the root may both hold processes
 * and give controllers to its children, so a service moves itself down a level. */
static int open_own_cgroup(char path[static PATH_MAX], struct error *err) {
    char own[1024];
    read_text_at(AT_FDCWD, "/proc/self/cgroup", own, sizeof own);
    *strchrnul(own, '\n') = '\0';
    if (!text_starts_with(own, "0::"))
        return error_set(err, ENOTSUP, "cgroup v1 is in use; boot with systemd.unified_cgroup_hierarchy=1");
    snprintf(path, PATH_MAX, MOUNT "%s", own + strlen("0::"));

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || (getpid() != 1 && (mkdirat(fd, "supervisor", 0755) < 0 ||
                                     write_text_at(fd, "supervisor/cgroup.procs", "0") < 0)))
        return error_errno(err, "take over the cgroup %s", path);
    return take_fd(&fd);
}

static int prepare(struct error *err) {
    char own[PATH_MAX];
    AUTO_CLOSE int own_fd = open_own_cgroup(own, err);
    if (own_fd < 0 || enable_controllers(own_fd, err) < 0) return -1;
    if (text_format(parent, sizeof parent, "%s/jobs", own) == 0 && mkdir(parent, 0755) == 0)
        parent_fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent_fd < 0 || write_number_at(parent_fd, "memory.max", memory_for_jobs()) < 0)
        return error_errno(err, "set up the cgroup %s", parent);
    return enable_controllers(parent_fd, err);
}

struct name {
    char text[24];
};

static struct name name_of(const struct cell *cell) {
    struct name name;
    snprintf(name.text, sizeof name.text, "%" PRIu64, cell->number);
    return name;
}

static int set_limit(const struct cell *cell, const char *file, uint64_t limit, struct error *err) {
    return limit && write_number_at(cell->fd, file, limit) < 0 ? error_errno(err, "set the job's %s", file)
                                                               : 0;
}

static int open_cell(struct cell *cell, const struct start *limits, struct error *err) {
    cell->number = ++cells_made;
    struct name name = name_of(cell);
    if (mkdirat(parent_fd, name.text, 0755) == 0)
        cell->fd = openat(parent_fd, name.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (cell->fd < 0) return error_errno(err, "make the job's cgroup");
    if (set_limit(cell, "pids.max", limits->max_processes, err) < 0) return -1;
    return set_limit(cell, "memory.max", limits->max_memory_bytes, err);
}

/* Moving a process into a cgroup waits for an RCU grace period; being born there does not. */
static pid_t fork_into(const struct cell *cell) {
    struct clone_args args = {
        .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (uint64_t)cell->fd};
    return (pid_t)syscall(SYS_clone3, &args, sizeof args);
}

static void signal_cell(const struct cell *cell, int number) {
    if (number == SIGKILL && write_text_at(cell->fd, "cgroup.kill", "1") == 0) return;

    /* Before Linux 5.14 there is no cgroup.kill, and the tree must be kept from outrunning the list. */
    if (number == SIGKILL) write_text_at(cell->fd, "pids.max", "0");
    char path[PATH_MAX + 64], line[16];
    snprintf(path, sizeof path, "%s/%s/cgroup.procs", parent, name_of(cell).text);
    AUTO_FCLOSE FILE *members = fopen(path, "re");
    while (members && fgets(line, sizeof line, members)) {
        pid_t pid = (pid_t)strtol(line, NULL, 10);
        if (pid > 1) kill(pid, number);
    }
}

static uint64_t read_number(const struct cell *cell, const char *file, const char *key) {
    char text[512];
    read_text_at(cell->fd, file, text, sizeof text);
    return text_number_after(text, key);
}

static uint64_t sum_after(const char *text, const char *key) {
    uint64_t sum = 0;
    for (const char *at = text; (at = strstr(at, key)); at++) sum += strtoull(at + strlen(key), NULL, 10);
    return sum;
}

static void measure(const struct cell *cell, struct usage *usage) {
    char disks[2048];
    read_text_at(cell->fd, "io.stat", disks, sizeof disks);
    *usage = (struct usage){
        .cpu_ms = read_number(cell, "cpu.stat", "usage_usec ") / 1000,
        .peak_memory_bytes = read_number(cell, "memory.peak", ""),
        .oom_kills = read_number(cell, "memory.events", "oom_kill "),
        .read_bytes = sum_after(disks, " rbytes="),
        .written_bytes = sum_after(disks, " wbytes="),
    };
}

static int watch(const struct cell *cell) {
    return openat(cell->fd, "cgroup.events", O_RDONLY | O_CLOEXEC);
}

static bool is_empty(int watch_fd) {
    char text[128] = "";
    return pread(watch_fd, text, sizeof text - 1, 0) < 0 || text_number_after(text, "populated ") == 0;
}

static void close_cell(struct cell *cell) {
    close_fd(&cell->fd);
    unlinkat(parent_fd, name_of(cell).text, AT_REMOVEDIR);
}

/* There is no need to wait: from this write on, no process can get back to its own code. */
static void freeze(bool is_frozen) {
    write_text_at(parent_fd, "cgroup.freeze", is_frozen ? "1" : "0");
}

const struct containment cgroup_containment = {
    .prepare = prepare,
    .open = open_cell,
    .fork_into = fork_into,
    .signal = signal_cell,
    .measure = measure,
    .watch = watch,
    .is_empty = is_empty,
    .close = close_cell,
    .freeze = freeze,
};
