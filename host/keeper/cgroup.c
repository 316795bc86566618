#include "host/keeper/cgroup.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#define CPU_PERIOD_US 100000

static int path_of(char path[static PATH_MAX], const char *parent, const char *id) {
    return text_format(path, PATH_MAX, "%s/kiln-%s", parent, id);
}

/* A limit whose controller the operator has not enabled has no file, and is left out. */
static int set_limits(int fd, const struct plan *plan) {
    char quota[48];
    snprintf(quota, sizeof quota, "%" PRIu64 " %d", (plan->cpus + 1) * CPU_PERIOD_US, CPU_PERIOD_US);
    if (write_number_at(fd, "memory.max",
                        OR_DEFAULT(plan->max_host_bytes, plan->memory_bytes + VMM_MEMORY_BYTES)) < 0 &&
        errno != ENOENT)
        return -1;
    if (write_number_at(fd, "pids.max", OR_DEFAULT(plan->max_host_tasks, plan->cpus + VMM_THREADS)) < 0 &&
        errno != ENOENT)
        return -1;
    return write_text_at(fd, "cpu.max", quota) < 0 && errno != ENOENT ? -1 : 0;
}

int cgroup_create(const struct plan *plan, struct error *err) {
    char path[PATH_MAX];
    AUTO_CLOSE int fd = -1;
    if (path_of(path, plan->cgroup, plan->id) == 0 && mkdir(path, 0755) == 0)
        fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int procs_fd =
        fd >= 0 && set_limits(fd, plan) == 0 ? openat(fd, "cgroup.procs", O_WRONLY | O_CLOEXEC) : -1;
    if (procs_fd >= 0) return procs_fd;
    error_format_errno(err, "make a cgroup under %s", plan->cgroup);
    return error_remedy(err, "set KILN_CGROUP to a cgroup v2 folder that is delegated to you, or unset it");
}

void cgroup_set_weight(const struct plan *plan, uint64_t weight) {
    char path[PATH_MAX];
    AUTO_CLOSE int fd =
        plan->cgroup[0] && path_of(path, plan->cgroup, plan->id) == 0 ? open(path, O_PATH | O_CLOEXEC) : -1;
    if (fd >= 0) write_number_at(fd, "cpu.weight", weight);
}

void cgroup_remove(const char *parent, const char *id) {
    char path[PATH_MAX];
    if (parent[0] && path_of(path, parent, id) == 0) rmdir(path);
}
