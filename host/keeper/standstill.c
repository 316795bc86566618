#include "host/keeper/standstill.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/family.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>

#define MAX_PASSES 16
#define PATIENCE_MS 5000 /* for all to stop; one that is slower does so when it can */
#define POLL_US 200

static struct buffer stopped; /* pids, parents first */

struct threads {
    size_t astir;
    bool are_traced;
};

/* A signal to a traced process would stop only one of its threads, so each that runs gets its own. */
static struct threads look_at(pid_t pid, bool stops_traced) {
    char path[NAME_MAX + 32], status[1024];
    struct threads threads = {0};
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    AUTO_CLOSEDIR DIR *tasks = opendir(path);
    for (const struct dirent *task; tasks && (task = readdir(tasks));) {
        snprintf(path, sizeof path, "%s/status", task->d_name);
        if (task->d_name[0] == '.' || read_text_at(dirfd(tasks), path, status, sizeof status) < 0) continue;
        const char *state = strstr(status, "\nState:\t");
        bool is_traced = !strstr(status, "\nTracerPid:\t0\n");
        bool is_astir = state && !strchr("TtZX", state[strlen("\nState:\t")]);
        if (is_traced && is_astir && stops_traced)
            tgkill(pid, (pid_t)strtol(task->d_name, NULL, 10), SIGSTOP);
        threads.astir += is_astir;
        threads.are_traced |= is_traced;
    }
    return threads;
}

static int stop(pid_t pid, uint64_t until_ms) {
    struct threads threads = look_at(pid, true);
    if (threads.are_traced || !threads.astir) return 0;
    if (buffer_append(&stopped, &pid, sizeof pid) < 0) return -1;
    kill(pid, SIGSTOP);
    while (look_at(pid, false).astir && monotonic_ms() < until_ms) usleep(POLL_US);
    return 0;
}

static int stop_below(const struct family *family, pid_t parent, uint64_t until_ms) {
    for (const struct relative *child = family->all; child < family->all + family->count; child++)
        if (child->parent == parent &&
            (stop(child->pid, until_ms) < 0 || stop_below(family, child->pid, until_ms) < 0))
            return -1;
    return 0;
}

/* Again until a pass finds no more, as one that is not yet stopped may start another. */
int standstill_begin(struct error *err) {
    uint64_t until_ms = monotonic_ms() + PATIENCE_MS;
    for (size_t pass = 0, earlier = SIZE_MAX; pass < MAX_PASSES && stopped.len != earlier; pass++) {
        AUTO(family_free) struct family family;
        earlier = stopped.len;
        if (family_read(&family) < 0 || stop_below(&family, getpid(), until_ms) < 0)
            return error_errno(err, "stop the sandbox's processes");
    }
    return 0;
}

void standstill_end(void) {
    const pid_t *pids = (const pid_t *)stopped.memory;
    for (size_t left = stopped.len / sizeof *pids; left > 0; left--) kill(pids[left - 1], SIGCONT);
    buffer_free(&stopped);
}
