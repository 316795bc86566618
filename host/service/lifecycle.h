/* What happens to a tenant as its VMs come and go.
 *
 *   STARTING --ready--> RUNNING <--pause, resume--> PAUSED
 *       \------------------\--------> ENDED <---------/
 *
 * An ended tenant is settled once its VM, its pause and its document are gone. */
#pragma once

#include "host/service/order.h"

#define HALT_LOST_WORDS "its VM was lost while it stood still"

/* The times, flags and callbacks of a VM that the tenant is about to get. */
struct kiln_sandbox_options lifecycle_options(struct tenant *tenant);
/* Gives it that VM, and the room that was taken for it. The launcher's on_launched follows. */
void lifecycle_launch(struct tenant *tenant, kiln_sandbox *sandbox, struct order *launcher);

/* Takes over the VM that an earlier server left, and keeps trying unless that is gone. Returns whether the
 * launcher's on_launched will follow. */
bool lifecycle_adopt(struct tenant *tenant, struct order *launcher);
/* That server left it none, so it is paused, since `paused_ms`, or else has ended. */
void lifecycle_miss_vm(struct tenant *tenant, int64_t paused_ms);
/* That server left it halted, and it stays so if its VM `is_there`. */
void lifecycle_find_halted(struct tenant *tenant, bool is_there);

/* From now. The caller stores the tenant. */
void lifecycle_set_lifetime(struct tenant *tenant, uint64_t lifetime_ms);
/* It is on disk, since `since_ms`; any VM that it has is let go. */
void lifecycle_mark_paused(struct tenant *tenant, int64_t since_ms, bool has_memory);
/* When a paused tenant is to be removed; 0 for never. */
int64_t lifecycle_expiry_ms(const struct tenant *tenant);
/* Acts on a new retention. */
void lifecycle_await_expiry(struct tenant *tenant);

/* The first reason counts. `why` is a clause, such as "it was killed". */
void lifecycle_end(struct tenant *tenant, enum kiln_reason reason, const char *why);
/* Leaves it to the next server. */
void lifecycle_let_go(struct tenant *tenant);

/* For a paused one that has come from another node. The caller stores it. */
void lifecycle_take_over(struct tenant *tenant, const char *node, bool has_memory);
/* For one that another node has taken over: removes all that is here of it. Hold it until `done`. */
void lifecycle_hand_over(struct tenant *tenant, const char *node,
                         void (*done)(void *data, const struct error *failure), void *data);

/* Whether one of its jobs has ended only because the tenant is no longer running; `err` then says why. */
bool lifecycle_explains(struct tenant *tenant, const struct kiln_result *result, struct error *err);
