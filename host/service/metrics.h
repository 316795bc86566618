/* The last hour of a tenant's CPU, memory and disk figures, which are its guest's word. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/list.h"
#include <kiln.h>

struct sample {
    int64_t time_ms;
    double cpu_percent;
    uint64_t memory_total_bytes, memory_used_bytes, memory_cache_bytes, disk_total_bytes, disk_used_bytes;
};

struct sample_waiter {
    struct list in_metrics;
    void (*on_sample)(struct sample_waiter *waiter); /* or when none will come */
};

struct metrics {
    kiln_job *job;
    struct buffer samples;
    struct list waiters;
    uint64_t cpu_ms, peak_memory_bytes;
};

void metrics_init(struct metrics *metrics);
void metrics_free(struct metrics *metrics);

/* Samples until the sandbox ends. Returns whether it does; asking again is harmless. */
bool metrics_watch(struct metrics *metrics, kiln_sandbox *sandbox);
/* Oldest first. */
const struct sample *metrics_samples(const struct metrics *metrics, size_t *count);
