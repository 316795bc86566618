/* Turns a job's leases into what its start carries. */
#pragma once

#include "protocol/message.h"
#include <kiln.h>

#define MAX_LEASES 64

/* Zero it to begin. */
struct packed_leases {
    struct leases leases; /* points into the rest */
    const char *settings[MAX_LEASES + 1], *names[MAX_LEASES + 1];
    uint64_t sizes[MAX_LEASES], times_ms[MAX_LEASES];
    struct buffer masked, mask;
};

/* `given` may be NULL. */
int leases_pack(struct packed_leases *packed, const struct kiln_lease *given, uint64_t job_id,
                struct error *err);
void packed_leases_free(struct packed_leases *packed);
