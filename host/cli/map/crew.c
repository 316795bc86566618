#include "host/cli/map/crew.h"

#include "host/loop/handles.h"
#include "protocol/base/io.h"
#include <sys/resource.h>

#define VM_OVERHEAD_BYTES (128 * MIB) /* QEMU's own, with the code that it translates */
#define DESCRIPTORS_PER_BERTH 16

static void allow_descriptors(size_t berth_count) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0) return;
    limit.rlim_cur = MIN(limit.rlim_max, limit.rlim_cur + berth_count * DESCRIPTORS_PER_BERTH);
    setrlimit(RLIMIT_NOFILE, &limit);
}

int crew_open(struct crew *crew, struct site *site, const struct kiln_sandbox_options *sized,
              struct capacity capacity, struct error *err) {
    size_t count = site->task->settings->map.concurrency;
    *crew = (struct crew){.cpus = UINT64_MAX, .memory_bytes = UINT64_MAX};
    if (count == 0) {
        crew->cpus = capacity.cpus;
        crew->memory_bytes = capacity.memory_bytes;
        count = MIN(crew->cpus / sized->cpus, crew->memory_bytes / (sized->memory_bytes + VM_OVERHEAD_BYTES));
        count = MIN(MAX(count, 1), MAX_CONCURRENCY);
    }
    if (!(crew->berths = calloc(count, sizeof *crew->berths))) return error_no_memory(err);
    crew->count = count;
    for (size_t i = 0; i < count; i++) crew->berths[i].site = site;
    allow_descriptors(count);
    return 0;
}

void crew_free(struct crew *crew) {
    for (size_t i = 0; i < crew->count; i++) alarm_close(&crew->berths[i].pause);
    free(crew->berths);
}

/* ---- Placing an item ---- */

bool crew_has_room(const struct crew *crew, const struct item *item) {
    uint64_t cpus = item->settings.sandbox.cpus, memory_bytes = item->settings.sandbox.memory_bytes;
    size_t busy = 0;
    for (size_t i = 0; i < crew->count; i++) {
        const struct item *other = crew->berths[i].item;
        if (!other) continue;
        busy++;
        cpus += other->settings.sandbox.cpus;
        memory_bytes += other->settings.sandbox.memory_bytes;
    }
    memory_bytes += (busy + 1) * VM_OVERHEAD_BYTES;
    return busy == 0 || (busy < crew->count && cpus <= crew->cpus && memory_bytes <= crew->memory_bytes);
}

/* The best has a sandbox that suits, and the next best has none that would be lost. */
static struct berth *choose(struct crew *crew, const struct item *item) {
    struct berth *best = NULL;
    for (struct berth *berth = crew->berths; berth < crew->berths + crew->count; berth++) {
        if (berth->item) continue;
        if (stay_suits(berth, item)) return berth;
        if (!best || (best->stay.sandbox && !berth->stay.sandbox)) best = berth;
    }
    return best;
}

/* Sandboxes that wait for an item of their kind hold memory too. */
static void end_idle_sandboxes_if_short(struct crew *crew) {
    uint64_t memory_bytes = 0;
    for (const struct berth *berth = crew->berths; berth < crew->berths + crew->count; berth++) {
        uint64_t own = berth->item ? berth->item->settings.sandbox.memory_bytes : berth->stay.memory_bytes;
        if (own) memory_bytes += own + VM_OVERHEAD_BYTES;
    }
    for (size_t i = 0; memory_bytes > crew->memory_bytes && i < crew->count; i++)
        if (!crew->berths[i].item) stay_end(&crew->berths[i]);
}

void crew_run(struct crew *crew, struct item *item) {
    berth_run(choose(crew, item), item);
    end_idle_sandboxes_if_short(crew);
}

void crew_make_way(struct crew *crew) {
    uint64_t now_ms = monotonic_ms();
    bool is_wanted = false;
    for (size_t i = 0; i < crew->count; i++)
        is_wanted |= crew->berths[i].stay.overdue_ms && crew->berths[i].stay.overdue_ms <= now_ms;
    for (size_t i = 0; is_wanted && i < crew->count; i++)
        if (!crew->berths[i].item) stay_end(&crew->berths[i]);
}

/* ---- The end ---- */

bool crew_is_idle(const struct crew *crew) {
    for (size_t i = 0; i < crew->count; i++)
        if (crew->berths[i].item) return false;
    return true;
}

void crew_stop(struct crew *crew) {
    for (size_t i = 0; i < crew->count; i++) berth_stop(&crew->berths[i]);
}

bool crew_has_left(const struct crew *crew) {
    for (size_t i = 0; i < crew->count; i++)
        if (crew->berths[i].stay.sandbox) return false;
    return crew_is_idle(crew);
}
