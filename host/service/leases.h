/* The secrets that one command is lent, from before its start until its end or theirs. */
#pragma once

#include "host/service/tenant.h"

struct leases;

/* Gets `leases`, which the callee owns, or else `failure`. */
typedef void leases_done(void *data, struct leases *leases, const struct error *failure);

/* `wanted` is an object with each secret's time in ms, or 0 for as long as the job. Calls back exactly once,
 * and maybe before it returns. */
void leases_get(struct tenant *tenant, json_t *wanted, leases_done *done, void *data);
const struct kiln_lease *leases_list(const struct leases *leases);
/* Its job has been made. Audits them, and has them revoked when the last one's time is up. */
void leases_begin(struct leases *leases, const char *actor, uint64_t job);
/* NULL is allowed. */
void leases_end(struct leases *leases);
