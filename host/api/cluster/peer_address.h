/* Where a node listens for the others. */
#pragma once

#include "host/api/cluster/options.h"

#define DEFAULT_PEER_PORT "5457"
#define PEER_ADDRESS_BYTES 272

/* Blocks. Unless the options name one, it is the address from which this host reaches etcd. */
int peer_address_choose(char chosen[static PEER_ADDRESS_BYTES], const struct node_options *options,
                        struct error *err);
