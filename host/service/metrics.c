#include "host/service/metrics.h"

#include "host/store/values.h"

#define INTERVAL_MS 5000
#define MAX_SAMPLES 720

void metrics_init(struct metrics *metrics) {
    list_init(&metrics->waiters);
}

void metrics_free(struct metrics *metrics) {
    buffer_free(&metrics->samples);
}

const struct sample *metrics_samples(const struct metrics *metrics, size_t *count) {
    *count = metrics->samples.len / sizeof(struct sample);
    return (const struct sample *)buffer_bytes(&metrics->samples).data;
}

static void wake_waiters(struct metrics *metrics) {
    for (struct list *node; (node = list_pop(&metrics->waiters));) {
        struct sample_waiter *waiter = CONTAINER_OF(node, struct sample_waiter, in_metrics);
        waiter->on_sample(waiter);
    }
}

static void on_stats(kiln_job *job, const struct kiln_stats *stats, void *data) {
    (void)job;
    struct metrics *metrics = data;
    struct sample sample = {time_now_ms(),
                            stats->cpu_percent,
                            stats->memory_total_bytes,
                            stats->memory_used_bytes,
                            stats->memory_cache_bytes,
                            stats->disk_total_bytes,
                            stats->disk_used_bytes};
    metrics->cpu_ms = stats->cpu_ms;
    metrics->peak_memory_bytes = MAX(metrics->peak_memory_bytes, stats->memory_used_bytes);
    if (metrics->samples.len == MAX_SAMPLES * sizeof sample) buffer_consume(&metrics->samples, sizeof sample);
    buffer_append(&metrics->samples, &sample, sizeof sample);
    wake_waiters(metrics);
}

static void on_done(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job, (void)result;
    struct metrics *metrics = data;
    metrics->job = NULL;
    wake_waiters(metrics);
}

bool metrics_watch(struct metrics *metrics, kiln_sandbox *sandbox) {
    struct kiln_stats_options options = {sizeof options, INTERVAL_MS, on_stats, on_done, metrics};
    return metrics->job || kiln_stats_watch(sandbox, &options, &metrics->job, NULL) == 0;
}
