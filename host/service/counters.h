/* What a server has counted since it started, for /metrics. Every set of labels is fixed. */
#pragma once

#include "host/store/budgets.h"
#include <kiln.h>

#define STATUS_COUNT 600
#define REASON_COUNT 16
#define START_BOUNDS_MS \
    { 10, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000 }
#define START_BUCKETS 10

enum start_kind { START_CREATE, START_RESUME, START_FORK, START_KINDS };
enum letter_fate { DELIVERED, RETRIED, GIVEN_UP, DROPPED, DELIVERY_COUNT };

struct counters {
    struct starts {
        uint64_t count, total_ms, failures;
        uint64_t within[START_BUCKETS]; /* each bound */
    } starts[START_KINDS];
    uint64_t ends[REASON_COUNT]; /* by enum kiln_reason */
    uint64_t pauses, budget_refusals;
    uint64_t passages[KILN_UNREACHABLE + 1];
    uint64_t replies[STATUS_COUNT];
    uint64_t deliveries[DELIVERY_COUNT];
    double used[MEASURE_COUNT];
};
