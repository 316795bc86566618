/* This node's place in the cluster: its lease, what it tells the others, and whether it leads. */
#pragma once

#include "host/cluster/replica.h"
#include "host/disk/members.h"

#define MEMBERS "members" /* by name, until one is removed: {home, address} */
#define ALIVE "alive"     /* by name, while its lease holds: its status */
#define USAGE "usage"     /* by name */
#define OFFICES "offices"
#define LEADER "leader" /* one of those, while the lease of its holder holds: {node, lease} */

#define LEASE_ID_BYTES 24

struct membership {
    struct replica *replica;
    const char *name, *home_id, *address;
    uint64_t lease_ms;
    void (*on_change)(void *data); /* in what membership_check or membership_leads say, perhaps */
    void *data;

    char lease[LEASE_ID_BYTES]; /* empty while it has none */

    /* The rest is private. */
    uint64_t asked_ms, good_until_ms;
    uint64_t heard_ms; /* when the replica last showed a write of its own */
    struct error trouble;
    struct etcd_call *call;
    struct alarm *alarm;
    bool is_writing;
};

/* Set its first seven members, and zero the rest. Close it even if this fails. */
int membership_open(struct membership *membership, struct error *err);
/* Gives the lease back if etcd is quick about it. Until then the etcd client is in use. */
void membership_close(struct membership *membership, void (*on_closed)(void *data));

/* Writes what has changed. Takes both values. */
void membership_tell(struct membership *membership, json_t *status, json_t *usage, bool wants_to_lead);
/* Fails, saying why, unless the others count this node as alive. */
int membership_check(const struct membership *membership, struct error *err);
bool membership_leads(const struct membership *membership);
