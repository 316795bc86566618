/* The clerk keeps a home's database from a thread of its own, so that the loop never waits for a disk. Orders
 * are carried out in the order given, several to a transaction. Callbacks run on the loop, exactly once, and
 * never from inside a call; they may be NULL. Strings are copied, and JSON values are taken over. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

struct clerk;

struct clerk_options {
    uint64_t retention_ms; /* events that ended longer ago are removed; 0 keeps them */
    uint64_t max_bytes;    /* past this the owner who holds the most loses the oldest; 0 for no limit */
    uint64_t output_bytes; /* kept of each job's output: its first eighth, and the rest from its end */
    /* While the database is locked or its disk is full, orders that have no callback wait, until clerk_close.
     * Those that are lost all the same are counted in a `gap` event. */
    bool is_patient;
    /* For a failed order that has no callback, at most once a second, and when orders begin to wait. Never
     * after clerk_close has returned. */
    void (*on_failure)(void *data, const struct error *failure);
    void *data;
};

/* `failure` is NULL once the order has been committed, and then `result` is set for those that have one. It
 * is only lent. An order for which there is no memory at all fails from inside its call. */
typedef void clerk_done(void *data, json_t *result, const struct error *failure);

/* Blocks, to make or migrate the database. An idle clerk does not keep the loop running. */
int clerk_open(uv_loop_t *loop, const char *home, const struct clerk_options *options, struct clerk **clerk,
               struct error *err);
/* Carries out the orders that are left, and frees the clerk. Run the loop to let that finish. */
void clerk_close(struct clerk *clerk);
/* For a program that must not wait for its log. The first leaves opening the database to the thread, so that
 * it is the orders that fail. After the second, the orders that are left do not keep the loop running. */
int clerk_open_lazily(uv_loop_t *loop, const char *home, const struct clerk_options *options,
                      struct clerk **clerk, struct error *err);
void clerk_abandon(struct clerk *clerk);
/* Calls back once all earlier orders have been carried out, or have failed. */
void clerk_sync(struct clerk *clerk, clerk_done *done, void *data);
/* Whether so much is waiting to be written that no more work should be taken on. */
bool clerk_is_behind(const struct clerk *clerk);

/* ---- Documents: JSON objects, each under a kind and an id ---- */

void clerk_put(struct clerk *clerk, const char *kind, const char *id, json_t *document, clerk_done *done,
               void *data);
void clerk_remove(struct clerk *clerk, const char *kind, const char *id, clerk_done *done, void *data);
/* Blocks. Returns an array of all documents of a kind, oldest first; or NULL. */
json_t *clerk_load(struct clerk *clerk, const char *kind, struct error *err);
