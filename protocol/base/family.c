#include "protocol/base/family.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/macros.h"
#include <stdbool.h>
#include <string.h>

/* A pass is no snapshot, so pids that were reused meanwhile could make a ring of parents. */
#define MAX_DEPTH 256

enum { PARENT = 4, USER = 14, SYSTEM, REAPED_USER, REAPED_SYSTEM }; /* as proc(5) numbers them */

/* A process chooses its name, which may hold brackets and spaces. */
static bool read_relative(int proc_fd, const char *name, struct relative *relative) {
    char path[32], text[1024];
    uint64_t fields[REAPED_SYSTEM + 1] = {0};
    relative->pid = (pid_t)strtol(name, NULL, 10);
    snprintf(path, sizeof path, "%d/stat", relative->pid);
    if (relative->pid <= 0 || read_text_at(proc_fd, path, text, sizeof text) < 0) return false;
    char *at = strrchr(text, ')');
    if (!at || strlen(at) < strlen(") S ")) return false;
    at += strlen(") S ");
    for (size_t i = PARENT; i < COUNT_OF(fields); i++) fields[i] = strtoull(at, &at, 10);
    relative->parent = (pid_t)fields[PARENT];
    relative->own_ticks = fields[USER] + fields[SYSTEM];
    relative->below_ticks = fields[REAPED_USER] + fields[REAPED_SYSTEM];
    return true;
}

static int compare_pids(const void *one, const void *other) {
    return ((const struct relative *)one)->pid - ((const struct relative *)other)->pid;
}

static struct relative *find(const struct family *family, pid_t pid) {
    const struct relative wanted = {.pid = pid};
    return family->count ? bsearch(&wanted, family->all, family->count, sizeof wanted, compare_pids) : NULL;
}

static int add_to_ancestors(struct family *family) {
    AUTO_FREE uint64_t *shares = calloc(family->count, sizeof *shares);
    if (!shares) return -1;
    for (size_t i = 0; i < family->count; i++)
        shares[i] = family->all[i].own_ticks + family->all[i].below_ticks;
    for (size_t i = 0; i < family->count; i++) {
        struct relative *above = &family->all[i];
        for (int depth = 0; depth < MAX_DEPTH && (above = find(family, above->parent)); depth++)
            above->below_ticks += shares[i];
    }
    return 0;
}

int family_read(struct family *family) {
    *family = (struct family){0};
    AUTO_CLOSEDIR DIR *proc = opendir("/proc");
    if (!proc) return -1;
    size_t capacity = 0;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        if (family->count == capacity) {
            struct relative *all = reallocarray(family->all, capacity = 2 * capacity + 256, sizeof *all);
            if (!all) return -1;
            family->all = all;
        }
        family->count += read_relative(dirfd(proc), entry->d_name, &family->all[family->count]);
    }
    if (family->count == 0) return 0;
    qsort(family->all, family->count, sizeof *family->all, compare_pids);
    return add_to_ancestors(family);
}

void family_free(struct family *family) {
    free(family->all);
    *family = (struct family){0};
}

uint64_t family_cpu_below_ms(const struct family *family, pid_t ancestor) {
    const struct relative *relative = find(family, ancestor);
    return relative ? relative->below_ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK) : 0;
}
