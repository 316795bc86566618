/* Which node has each thing, such as "sandbox/ID" or "volume/OWNER/NAME". An entry is {node, rank} and
 * what its node adds. Only that node changes it, unless another has a thing of that name with a higher rank.
 */
#pragma once

#include "host/cluster/replica.h"

#define THINGS "things"

struct directory {
    struct replica *replica;
    const char *node;
    void (*on_written)(void *data); /* there may be more to write */
    void *data;

    bool is_writing;

    /* The rest is private. */
    json_t *own;   /* the things that etcd says are here */
    json_t *stale; /* and those of nodes that have been removed */
};

/* Set its first four members, and zero the rest. Pass every change of the replica on. */
void directory_notice(struct directory *directory, const char *table, const char *key, const json_t *value);
void directory_free(struct directory *directory);

/* The name of its node, lent until the loop next runs; or NULL. */
const char *directory_find(const struct directory *directory, const char *thing);
/* Brings etcd a batch nearer to `held`, which has this node's entries by thing. Whoever `sweeps` also takes
 * away what removed nodes have left. */
void directory_tell(struct directory *directory, json_t *held, bool sweeps);
