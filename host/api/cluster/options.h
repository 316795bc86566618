/* How a server joins a cluster. */
#pragma once

#include "host/cluster/etcd.h"

struct node_options {
    struct etcd_options etcd; /* with no URLs, the server is on its own */
    const char *name;         /* may be NULL */
    const char *address;      /* at which the other nodes reach it; may be NULL */
    uint64_t lease_ms;
};
