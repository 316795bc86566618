/* Meters: read what each tenant's VM uses of the host, charge it to its key, and pause it at the limit. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct service;
struct tenant;

/* How far a tenant has been charged. A zeroed one has no VM. */
struct meter {
    uint64_t vm, cpu_ms, sent_bytes; /* as in kiln_usage */
    int64_t read_ms, cpu_read_ms;    /* since 1970; 0 while its VM is halted */
    bool is_running;
};

/* For each tenant of the last server's, and then once. */
void meter_recall(struct tenant *tenant);
void meters_begin(struct service *service);

/* When it gets its `sandbox`, and before it loses that. */
void meter_start(struct tenant *tenant);
void meter_stop(struct tenant *tenant);
/* Its VM went while no server ran: at `until_ms`, or at a time that nobody knows if that is 0 or yet to come.
 */
void meter_miss(struct tenant *tenant, int64_t until_ms);
