/* A queue of orders that look something up. They run one at a time on libuv's thread pool, so that its other
 * threads are left to the broker, and owners take turns. */
#pragma once

#include "host/store/order.h"

/* Set the first six and call lookups_init. */
struct lookups {
    uv_loop_t *loop;
    const char *home;
    size_t most, most_per_owner;
    void (*on_done)(void *data, struct order *order); /* is given the order back */
    void *data;

    struct list askers; /* the owners who have lookups, the next to be served first */
    size_t count;
    struct order *running;
    uv_work_t work;
};

void lookups_init(struct lookups *lookups);
/* Keeps a place for the order, or fails it. */
void lookups_admit(struct lookups *lookups, struct order *order);
/* Has an order that was given a place take its turn. */
void lookups_enter(struct order *order);
