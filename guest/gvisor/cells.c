/* Contains each job in two of gVisor's cgroups (version 1): one limits its processes, and one counts its CPU
 * time. */
#include "guest/gvisor/gvisor.h"
#include "guest/mounts.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/boot.h"
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>

enum controller { PIDS, CPU, CONTROLLER_COUNT };

static const struct mount hierarchies[CONTROLLER_COUNT] = {
    [PIDS] = {"cgroup", GVISOR_FOLDER "-pids", 0, "pids"},
    [CPU] = {"cgroup", GVISOR_FOLDER "-cpuacct", 0, "cpuacct"},
};

struct cell {
    char name[24];
    int fds[CONTROLLER_COUNT];
    struct ward ward;
};

static int top_fds[CONTROLLER_COUNT];
static uint64_t cells_made;

static int prepare(struct error *err) {
    for (int i = 0; i < CONTROLLER_COUNT; i++) {
        if (mount_one("cgroup", &hierarchies[i], err) < 0) return -1;
        top_fds[i] = open(hierarchies[i].path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (top_fds[i] < 0) return error_errno(err, "open %s", hierarchies[i].path);
    }
    return 0;
}

static void close_cell(struct cell *cell) {
    list_remove(&cell->ward.node);
    for (int i = 0; i < CONTROLLER_COUNT; i++) {
        close_fd(&cell->fds[i]);
        unlinkat(top_fds[i], cell->name, AT_REMOVEDIR);
    }
    free(cell);
}

static int set_up_cell(struct cell *cell, const struct start *limits, struct error *err) {
    *cell = (struct cell){.fds = {-1, -1}};
    snprintf(cell->name, sizeof cell->name, "%" PRIu64, ++cells_made);
    for (int i = 0; i < CONTROLLER_COUNT; i++)
        if (mkdirat(top_fds[i], cell->name, 0755) < 0 ||
            (cell->fds[i] = openat(top_fds[i], cell->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
            return error_errno(err, "make the job's cgroup");
    if (limits->max_processes && write_number_at(cell->fds[PIDS], "pids.max", limits->max_processes) < 0)
        return error_errno(err, "set the job's pids.max");
    cell->ward = (struct ward){.processes_fd = cell->fds[PIDS], .max_memory_bytes = limits->max_memory_bytes};
    warden_add(&cell->ward);
    return 0;
}

static struct cell *open_cell(const struct start *limits, struct error *err) {
    struct cell *cell = malloc(sizeof *cell);
    if (!cell) *err = NO_MEMORY;
    if (!cell || set_up_cell(cell, limits, err) == 0) return cell;
    close_cell(cell);
    return NULL;
}

/* Both move the child, so that it is inside before either goes on. */
static pid_t fork_into(const struct cell *cell) {
    pid_t pid = fork();
    for (int i = 0; pid >= 0 && i < CONTROLLER_COUNT; i++)
        write_number_at(cell->fds[i], "cgroup.procs", (uint64_t)pid);
    return pid;
}

static void send_signal(pid_t pid, void *number) {
    kill(pid, *(int *)number);
}

/* The tree must be kept from outrunning the list. */
static void signal_cell(struct cell *cell, int number) {
    if (number == SIGKILL) write_text_at(cell->fds[PIDS], "pids.max", "0");
    each_process(cell->fds[PIDS], send_signal, &number);
}

static void on_reaped(struct cell *cell, const struct rusage *used) {
    cell->ward.peak_memory_bytes = MAX(cell->ward.peak_memory_bytes, (uint64_t)used->ru_maxrss * KIB);
}

static uint64_t cpu_ms_of(int fd, const char *file) {
    char text[32];
    read_text_at(fd, file, text, sizeof text);
    return strtoull(text, NULL, 10) / 1000000;
}

uint64_t cells_cpu_ms(void) {
    return cpu_ms_of(AT_FDCWD, GVISOR_FOLDER "-cpuacct/cpuacct.usage");
}

static void measure(struct cell *cell, struct usage *usage) {
    warden_look_at(&cell->ward);
    *usage = (struct usage){.cpu_ms = cpu_ms_of(cell->fds[CPU], "cpuacct.usage"),
                            .peak_memory_bytes = cell->ward.peak_memory_bytes,
                            .oom_kills = cell->ward.oom_kills};
}

static bool is_empty(struct cell *cell) {
    return each_process(cell->fds[PIDS], send_signal, &(int){0}) == 0;
}

const struct containment counted_containment = {
    .prepare = prepare,
    .open = open_cell,
    .fork_into = fork_into,
    .signal = signal_cell,
    .on_reaped = on_reaped,
    .measure = measure,
    .is_empty = is_empty,
    .close = close_cell,
};
