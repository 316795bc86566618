/* What a home remembers of being a node. */
#pragma once

#include "host/disk/members.h"
#include "protocol/base/error.h"

#define NODE_FILE "node.json"
#define NODE_NAME_BYTES 64
#define HOME_ID_BYTES 16

struct identity {
    char name[NODE_NAME_BYTES + 1];
    char home_id[HOME_ID_BYTES + 1]; /* tells a node that has restarted from another of the same name */
};

/* Blocks. With no name it takes the one that the home has had, or else the host's. */
int identity_take(struct identity *identity, const char *home, const char *name, struct error *err);
