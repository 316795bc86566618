#include "guest/freeze.h"

#include "guest/leases.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#define SCRUB_BYTES (64 * MIB) /* more than a boot uses and frees */

static struct {
    const struct containment *containment; /* NULL unless frozen */
    struct watch chores;                   /* a pipe that closes when they are done */
    bool owes_report;
} frost = {.chores.fd = -1};

/* The host neither stores nor copies a page of zeros. The kernel hands out the pages that were freed last
 * first, and clears them as it does. */
static void scrub_free_memory(void) {
    struct sysinfo system = {0};
    sysinfo(&system);
    size_t len = MIN(SCRUB_BYTES, system.freeram * system.mem_unit / 4 * 3);
    (void)mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

/* In a child, as both can take long. If there is no room for one, the memory is saved all the same. */
static void start_chores(const struct freeze *request, struct task *task) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) return;
    AUTO_CLOSE int childs_end = ends[1];
    if (watch_open(&frost.chores, ends[0], EPOLLIN, task) < 0 || fork() != 0) return;
    dup2(childs_end, STDIN_FILENO);
    closefrom(STDERR_FILENO + 1);
    if (request->flush) sync();
    if (request->scrub) scrub_free_memory();
    _exit(0);
}

void freeze_begin(const struct containment *containment, const struct freeze *request, struct task *task) {
    if (frost.containment) return;
    frost.containment = containment;
    frost.owes_report = true;
    containment->freeze(true);
    leases_end_all();
    /* A program that has read a lease leaves it in the pages that it frees. */
    struct freeze chores = {request->flush, request->scrub || leases_were_granted()};
    if (chores.flush || chores.scrub) start_chores(&chores, task);
}

bool freeze_is_complete(void) {
    if (!frost.owes_report || (frost.chores.fd >= 0 && !frost.chores.ready)) return false;
    watch_close(&frost.chores);
    frost.owes_report = false;
    return true;
}

void freeze_end(void) {
    if (!frost.containment) return;
    TAKE(frost.containment)->freeze(false);
    watch_close(&frost.chores);
    frost.owes_report = false;
}
