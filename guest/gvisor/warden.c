#include "guest/gvisor/gvisor.h"
#include "guest/loop.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/boot.h"
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/sysinfo.h>

#define PAGE_BYTES (4 * KIB)
#define FASTEST_BYTES_PER_MS (2 * MIB) /* at which a program takes memory */
#define MIN_REST_MS 10
#define MAX_REST_MS 1000
#define DYING_MS 100 /* for a victim's memory to come free */

struct census {
    uint64_t total_bytes, largest_bytes;
    pid_t largest;
};

static struct list wards = {&wards, &wards};
static struct task patrol;

size_t each_process(int cgroup_fd, void (*visit)(pid_t pid, void *data), void *data) {
    AUTO(buffer_free) struct buffer list = {0};
    AUTO_CLOSE int fd = openat(cgroup_fd, "cgroup.procs", O_RDONLY | O_CLOEXEC);
    while (buffer_read(&list, fd, 16 * KIB) > 0) continue;
    if (buffer_append(&list, "", 1) < 0) return 0;
    size_t count = 0;
    char *at = (char *)buffer_bytes(&list).data;
    for (pid_t pid; at && (pid = (pid_t)strtol(at, &at, 10)); count++)
        if (pid > 1) visit(pid, data);
    return count;
}

static void count_process(pid_t pid, void *data) {
    struct census *census = data;
    char path[32], sizes[96];
    snprintf(path, sizeof path, "/proc/%d/statm", pid);
    read_text_at(AT_FDCWD, path, sizes, sizeof sizes);
    uint64_t bytes = strtoull(strchrnul(sizes, ' '), NULL, 10) * PAGE_BYTES;
    census->total_bytes += bytes;
    if (bytes <= census->largest_bytes) return;
    census->largest_bytes = bytes;
    census->largest = pid;
}

static struct census take_census(struct ward *ward) {
    struct census census = {0};
    each_process(ward->processes_fd, count_process, &census);
    ward->peak_memory_bytes = MAX(ward->peak_memory_bytes, census.total_bytes);
    return census;
}

void warden_look_at(struct ward *ward) {
    take_census(ward);
}

uint64_t warden_memory_bytes(void) {
    return strtoull(OR_DEFAULT(getenv(GVISOR_MEMORY_BYTES), ""), NULL, 10);
}

uint64_t warden_used_memory_bytes(void) {
    struct sysinfo system = {0};
    sysinfo(&system);
    return (system.totalram - system.freeram) * system.mem_unit;
}

static void kill_largest(struct ward *ward, const struct census *census) {
    if (census->largest && kill(census->largest, SIGKILL) == 0) ward->oom_kills++;
}

static void kill_largest_of_all(void) {
    struct ward *guilty = NULL;
    struct census worst = {0};
    LIST_EACH (struct ward, ward, &wards, node) {
        struct census census = take_census(ward);
        if (census.largest_bytes <= worst.largest_bytes) continue;
        guilty = ward;
        worst = census;
    }
    if (guilty) kill_largest(guilty, &worst);
}

/* Until the limit could have been reached. */
static uint64_t rest_ms(uint64_t used_bytes, uint64_t limit_bytes) {
    return used_bytes > limit_bytes ? DYING_MS
                                    : MAX((limit_bytes - used_bytes) / FASTEST_BYTES_PER_MS, MIN_REST_MS);
}

static void make_round(struct task *task) {
    if (list_is_empty(&wards)) return;
    /* A little below all there is, as gVisor never says that more than that is used. */
    uint64_t used_bytes = warden_used_memory_bytes(), limit_bytes = warden_memory_bytes() - MIB;
    uint64_t next_ms = MIN(rest_ms(used_bytes, limit_bytes), MAX_REST_MS);
    if (used_bytes > limit_bytes) kill_largest_of_all();
    LIST_EACH (struct ward, ward, &wards, node) {
        if (!ward->max_memory_bytes) continue;
        struct census census = take_census(ward);
        if (census.total_bytes > ward->max_memory_bytes) kill_largest(ward, &census);
        next_ms = MIN(next_ms, rest_ms(census.total_bytes, ward->max_memory_bytes));
    }
    task_schedule_at(task, monotonic_ms() + next_ms);
}

void warden_add(struct ward *ward) {
    patrol.run = make_round;
    list_append(&wards, &ward->node);
    task_schedule_at(&patrol, monotonic_ms() + MIN_REST_MS);
}
