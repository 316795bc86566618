/* What E2B's routes and kiln's own share in making sandboxes. */
#pragma once

#include "host/api/call.h"

/* Reads [{name, path, read_only}], which may be NULL, into the wishes' mounts, in place; a name may also end
 * in ":ro". Returns false, having answered the call, unless the caller has such volumes. */
bool creation_read_mounts(struct call *call, json_t *mounts, struct wishes *wishes);
/* Checks the wishes, whose licence it releases, and orders the sandbox. `then` finds it as the order's
 * tenant. */
void creation_order(struct call *call, const char *template, struct wishes *wishes, bool is_cold,
                    call_step *then);
/* Kills a new sandbox if its caller has left, and has no Idempotency-Key to come back for it with. */
void creation_check_wanted(const struct call *call, struct tenant *tenant);
/* Returns false, having answered the call, if the operator does not allow it. */
bool check_lifetime(struct call *call, uint64_t *lifetime_ms);
