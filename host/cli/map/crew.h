/* A map's berths, and the choice of one for each item. */
#pragma once

#include "host/cli/map/berth.h"

struct crew {
    struct berth *berths;
    size_t count;
    uint64_t cpus, memory_bytes; /* that its sandboxes may have together */
};

/* Without --concurrency, there are as many berths as the venue has room for sandboxes of that size. */
int crew_open(struct crew *crew, struct site *site, const struct kiln_sandbox_options *sized,
              struct capacity capacity, struct error *err);
void crew_free(struct crew *crew);

/* The item's sizes must be filled in. One that is too large for the host's share runs alone. */
bool crew_has_room(const struct crew *crew, const struct item *item);
/* Takes the item over. */
void crew_run(struct crew *crew, struct item *item);

/* For when no item is at hand: ends the idle sandboxes, if a berth waits for the room that they take. */
void crew_make_way(struct crew *crew);

bool crew_is_idle(const struct crew *crew);
void crew_stop(struct crew *crew);
/* Whether it is idle, and all its sandboxes have ended. */
bool crew_has_left(const struct crew *crew);
