/* Finds the node for a new sandbox. Its request may pass through three others on the way:
 *
 *   1. the one that its client called;
 *   2. if it has an Idempotency-Key, the one that all nodes pick for that key, which keeps the receipt;
 *   3. the one that has its template, if that must be copied. */
#pragma once

#include "host/api/cluster/holdings.h"
#include "host/api/cluster/roster.h"

void siting_start(struct call *call);
void siting_forget(struct call *call);

/* These read what is asked for in the JSON of a sandbox, in E2B's words or in kiln's. That may be NULL. */
const char *siting_template(const json_t *sandbox);
/* Returns false if it has no such volume. */
bool siting_volume(const json_t *sandbox, size_t index, const char *owner, struct thing *volume);
/* Devices and bridges mean something on one host only. */
bool siting_needs_host(const json_t *sandbox);
struct need siting_need(const json_t *sandbox, const char *image);
