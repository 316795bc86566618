/* Writes to etcd. */
#pragma once

#include "host/cluster/replica.h"

/* Changes that are made all together, or not at all. Set the replica, and zero the rest. */
struct batch {
    struct replica *replica;
    json_t *conditions, *changes;
    size_t bytes;
    bool has_put, has_failed;
};

/* Takes the value. It goes when the lease does, unless that is NULL. */
void batch_put(struct batch *batch, const char *table, const char *key, json_t *value, const char *lease);
void batch_delete(struct batch *batch, const char *table, const char *key);
void batch_if_absent(struct batch *batch, const char *table, const char *key);
void batch_if_leased(struct batch *batch, const char *table, const char *key, const char *lease);
bool batch_is_full(const struct batch *batch);

/* The failure is ESTALE if a condition did not hold. After any other, the changes may yet be made. */
typedef void batch_done(void *data, const struct error *failure);

/* Frees the batch. Calls back later, once the replica shows what was put; but if it has no changes, or memory
 * has run out, returns false instead. */
bool batch_send(struct batch *batch, batch_done *done, void *data);

/* ---- For the replica ---- */

/* Concludes those that it shows. Returns whether it has failed to show one in time. */
bool batches_review(struct replica *replica);
void batches_fail(struct replica *replica);
