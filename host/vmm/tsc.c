#include "host/vmm/tsc.h"

#include <stdatomic.h>
#include <time.h>

#define SPAN_NS 1000000
#define TRIES 8

struct reading {
    uint64_t ticks, ns;
};

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Of a few tries, the one that was interrupted least. */
static struct reading read_both(void) {
    struct reading best = {0};
    uint64_t least = UINT64_MAX;
    for (int i = 0; i < TRIES; i++) {
        uint64_t before = __builtin_ia32_rdtsc(), ns = now_ns(), spread = __builtin_ia32_rdtsc() - before;
        if (spread >= least) continue;
        least = spread;
        best = (struct reading){before + spread / 2, ns};
    }
    return best;
}

uint64_t tsc_khz(void) {
    static _Atomic uint64_t khz;
    if (khz) return khz;
    struct reading first = read_both(), last;
    do last = read_both();
    while (last.ns - first.ns < SPAN_NS);
    khz = (uint64_t)((double)(last.ticks - first.ticks) * 1e6 / (double)(last.ns - first.ns));
    return khz;
}
