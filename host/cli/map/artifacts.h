/* The folder that --artifacts names. Each item has one folder in it, and whatever it gets stays inside that.
 */
#pragma once

#include "host/cli/copy_plan.h"

/* Makes the folder, and keeps other maps out of it until the program exits. Unless this map has used it
 * before it may hold nothing with a number for a name, so that artifacts_clear removes nothing of anyone
 * else's. */
int artifacts_claim(const char *folder, bool was_claimed, struct error *err);

/* Plans gets into an item's folder, without looking at the disk. Free the plan after a failure too. */
int artifacts_plan(struct copy_plan *plan, const char *item_folder, const struct words *texts,
                   struct error *err);

/* Blocks to remove an item's folder, if it is there. Fails with -1 and errno. */
int artifacts_clear(const char *item_folder);
