/* The shelf of templates: a cache that all of a home's processes share, within a quota. */
#pragma once

#include "protocol/base/error.h"
#include <stdint.h>

/* Claims the making of a template, for as long as the descriptor that this returns stays open. Fails with
 * errno EAGAIN if someone else has. */
int templates_claim(const char *shelf, const char *name);
void templates_count_use(const char *shelf, const char *name);
/* Removes the least used, until the rest leave `room_bytes` of the quota free. */
void templates_evict(const char *shelf, uint64_t quota_bytes, uint64_t room_bytes);
