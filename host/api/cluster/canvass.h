/* Asks all nodes the same, this one too. A call's canvass goes on if its client leaves, but then calls nobody
 * back; nor does one that has had to answer the call itself. */
#pragma once

#include "host/api/cluster/holdings.h"
#include "host/api/cluster/relay.h"

struct canvass_result {
    json_t *bodies; /* of the good answers, by node */
    json_t *silent; /* by node too: true if its lease holds, and false if not */
};

/* Sends the call's own head. If this node refuses that, so is the call refused. */
void canvass_all(struct call *call, void (*then)(struct call *call, const struct canvass_result *result));

/* `holder` is NULL if no node has it. Otherwise it may be one whose lease has run out. */
typedef void located(struct call *call, const char *holder);

/* Looks here, then in the directory, and only then asks: a thing may be too new for that, or be gone and have
 * left only its audit events. */
void locate(struct call *call, struct thing thing, located *then);
/* Finds the node that takes the call's token or signature. */
void locate_by_access(struct call *call, located *then);
