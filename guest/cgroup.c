/* Contains each job in a cgroup (version 2) of its own, all under one parent. */
#include "guest/kernel.h"
#include "guest/launch.h"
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

/* Making and removing a cgroup costs half as much as a small command does, so the last one is kept for the
 * next job. Its counters are subtracted; its peak cannot be reset, and so must have been slight. */
#define MAX_SPARE_PEAK_BYTES MIB

enum gauge { GAUGE_EVENTS, GAUGE_CPU, GAUGE_IO, GAUGE_PEAK, GAUGE_MEMORY_EVENTS, GAUGE_COUNT };

static const char *const gauge_files[GAUGE_COUNT] = {"cgroup.events", "cpu.stat", "io.stat", "memory.peak",
                                                     "memory.events"};

struct totals {
    uint64_t cpu_us, read_bytes, written_bytes;
};

struct cell {
    char name[24];
    int fd, gauges[GAUGE_COUNT]; /* those are opened on first use */
    uint64_t max_processes;
    struct totals before, latest; /* before its present job, and as last measured */
    bool is_empty;
    bool is_settled; /* it was measured after it had become empty */
    bool is_spent;   /* something of this job's would show in the next one's */
};

static struct cell *spare;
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

static void remove_cell(struct cell *cell) {
    for (int i = 0; i < GAUGE_COUNT; i++) close_fd(&cell->gauges[i]);
    close_fd(&cell->fd);
    unlinkat(parent_fd, cell->name, AT_REMOVEDIR);
    free(cell);
}

static int set_limit(const struct cell *cell, const char *file, uint64_t limit, struct error *err) {
    return limit && write_number_at(cell->fd, file, limit) < 0 ? error_errno(err, "set the job's %s", file)
                                                               : 0;
}

static int set_up_cell(struct cell *cell, const struct start *limits, struct error *err) {
    *cell =
        (struct cell){.fd = -1, .max_processes = limits->max_processes, .is_spent = limits->max_memory_bytes};
    for (int i = 0; i < GAUGE_COUNT; i++) cell->gauges[i] = -1;
    snprintf(cell->name, sizeof cell->name, "%" PRIu64, ++cells_made);
    if (mkdirat(parent_fd, cell->name, 0755) == 0)
        cell->fd = openat(parent_fd, cell->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (cell->fd < 0) return error_errno(err, "make the job's cgroup");
    if (set_limit(cell, "pids.max", limits->max_processes, err) < 0) return -1;
    return set_limit(cell, "memory.max", limits->max_memory_bytes, err);
}

static struct cell *open_cell(const struct start *limits, struct error *err) {
    if (spare && spare->max_processes == limits->max_processes && !limits->max_memory_bytes) {
        spare->before = spare->latest;
        spare->is_settled = spare->is_empty = false;
        return TAKE(spare);
    }
    struct cell *cell = malloc(sizeof *cell);
    if (!cell) *err = NO_MEMORY;
    if (!cell || set_up_cell(cell, limits, err) == 0) return cell;
    remove_cell(cell);
    return NULL;
}

/* Moving a process into a cgroup waits for an RCU grace period; being born there does not. */
static struct clone_args birth_in(const struct cell *cell) {
    return (struct clone_args){
        .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (uint64_t)cell->fd};
}

static pid_t fork_into(const struct cell *cell) {
    struct clone_args args = birth_in(cell);
    return (pid_t)syscall(SYS_clone3, &args, sizeof args);
}

static pid_t launch_into(const struct cell *cell, struct launch *launch) {
    return launch_clone(launch, birth_in(cell));
}

static void signal_cell(struct cell *cell, int number) {
    cell->is_spent = true;
    if (number == SIGKILL && write_text_at(cell->fd, "cgroup.kill", "1") == 0) return;

    /* Before Linux 5.14 there is no cgroup.kill, and the tree must be kept from outrunning the list. */
    if (number == SIGKILL) write_text_at(cell->fd, "pids.max", "0");
    char path[PATH_MAX + 64], line[16];
    snprintf(path, sizeof path, "%s/%s/cgroup.procs", parent, cell->name);
    AUTO_FCLOSE FILE *members = fopen(path, "re");
    while (members && fgets(line, sizeof line, members)) {
        pid_t pid = (pid_t)strtol(line, NULL, 10);
        if (pid > 1) kill(pid, number);
    }
}

static int open_gauge(struct cell *cell, enum gauge gauge) {
    int *fd = &cell->gauges[gauge];
    if (*fd < 0) *fd = openat(cell->fd, gauge_files[gauge], O_RDONLY | O_CLOEXEC);
    return *fd;
}

/* Empty if it cannot be read. The text lasts until the next call. */
static const char *read_gauge(struct cell *cell, enum gauge gauge) {
    static char text[2048];
    ssize_t len = pread(open_gauge(cell, gauge), text, sizeof text - 1, 0);
    text[MAX(len, 0)] = '\0';
    return text;
}

static uint64_t sum_after(const char *text, const char *key) {
    uint64_t sum = 0;
    for (const char *at = text; (at = strstr(at, key)); at++) sum += strtoull(at + strlen(key), NULL, 10);
    return sum;
}

static void measure(struct cell *cell, struct usage *usage) {
    struct totals *now = &cell->latest;
    const char *disks = read_gauge(cell, GAUGE_IO);
    now->read_bytes = sum_after(disks, " rbytes=");
    now->written_bytes = sum_after(disks, " wbytes=");
    now->cpu_us = text_number_after(read_gauge(cell, GAUGE_CPU), "usage_usec ");
    *usage = (struct usage){
        .cpu_ms = (now->cpu_us - cell->before.cpu_us) / 1000,
        .peak_memory_bytes = text_number_after(read_gauge(cell, GAUGE_PEAK), ""),
        .oom_kills = text_number_after(read_gauge(cell, GAUGE_MEMORY_EVENTS), "oom_kill "),
        .read_bytes = now->read_bytes - cell->before.read_bytes,
        .written_bytes = now->written_bytes - cell->before.written_bytes,
    };
    cell->is_settled = cell->is_empty;
    cell->is_spent |=
        usage->oom_kills || !usage->peak_memory_bytes || usage->peak_memory_bytes > MAX_SPARE_PEAK_BYTES;
}

static int watch(struct cell *cell) {
    return fcntl(open_gauge(cell, GAUGE_EVENTS), F_DUPFD_CLOEXEC, 0);
}

static bool is_empty(struct cell *cell) {
    if (!cell->is_empty) cell->is_empty = text_starts_with(read_gauge(cell, GAUGE_EVENTS), "populated 0");
    return cell->is_empty;
}

static void close_cell(struct cell *cell) {
    struct cell *unwanted = cell;
    if (cell->is_settled && !cell->is_spent) {
        unwanted = spare;
        spare = cell;
    }
    if (unwanted) remove_cell(unwanted);
}

/* There is no need to wait: from this write on, no process can get back to its own code. */
static void freeze(bool is_frozen) {
    static int fd = -1;
    if (fd < 0) fd = openat(parent_fd, "cgroup.freeze", O_WRONLY | O_CLOEXEC);
    write_all(fd, is_frozen ? "1" : "0", 1);
}

const struct containment cgroup_containment = {
    .prepare = prepare,
    .open = open_cell,
    .fork_into = fork_into,
    .launch_into = launch_into,
    .signal = signal_cell,
    .measure = measure,
    .watch = watch,
    .is_empty = is_empty,
    .close = close_cell,
    .freeze = freeze,
};
