/* A copy of all that the cluster keeps in etcd, so that no request waits for that. It is tables of sealed
 * JSON values, under /kiln/1/TABLE/KEY. While etcd is away it stays as it last was. */
#pragma once

#include "host/cluster/etcd.h"
#include "host/cluster/seal.h"
#include "protocol/base/list.h"

struct replica {
    struct etcd *etcd;
    const struct seal *seal;
    /* `value` is NULL for a removal. After a load, which replaces everything, all three are. */
    void (*on_change)(void *data, const char *table, const char *key, json_t *value);
    void *data;

    json_t *tables;
    int64_t revision;
    bool is_loaded;
    bool has_strangers; /* values that were sealed with another key */

    /* The rest is private. */
    struct etcd_call *call; /* that loads or watches */
    json_t *loading;
    int64_t loading_revision;
    bool must_load;
    struct list writes;
    struct alarm *alarm;
};

/* Set its first four members, and zero the rest. Close it even if this fails. */
int replica_open(struct replica *replica, struct error *err);
/* Writes that are under way fail. */
void replica_close(struct replica *replica);

/* These lend, until the loop next runs, or return NULL. Values are never changed, only replaced. */
json_t *replica_table(const struct replica *replica, const char *table);
json_t *replica_get(const struct replica *replica, const char *table, const char *key);
