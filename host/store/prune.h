/* Keeps the audit log within its age and its size. */
#pragma once

#include "host/store/clerk.h"
#include "host/store/database.h"

/* Works for a few milliseconds at most, and returns whether more is left to do. */
bool prune_step(struct database *database, const struct clerk_options *options);

/* Ends the events of one-shot runs that were killed, which would otherwise stay open, and so stay for ever.
 */
void prune_end_orphans(struct database *database);
