/* The rows of events that last: a sandbox's own, and one for each of its jobs. */
#pragma once

#include "host/store/database.h"

/* Adds the members of `detail`, which is an object as text, to the span if it is still open. */
void spans_end(struct database *database, const char *sandbox, uint64_t job, const char *detail,
               int64_t now_ms);
/* Ends those that are still open, with no result. */
void spans_end_all(struct database *database, const char *sandbox, int64_t now_ms);
