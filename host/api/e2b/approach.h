/* Finds a VM in which a call can reach its volume's files: the tenant that writes the volume, or else a
 * porter. While sandboxes that have the volume are starting or ending, it waits and looks again. */
#pragma once

#include "host/api/call.h"

struct approach {
    struct call *call;
    bool writes;
    call_step *then; /* unless the call has been answered, or its client has left */

    /* For that. */
    json_t *volume; /* see value_of_volume */
    kiln_sandbox *sandbox;
    const char *mount;

    struct porter *porter;
    struct alarm *alarm;
    uint64_t until_ms;
    bool has_woken; /* a paused tenant, with the call's one order */
};

/* It is the start of the call's state, with its first three members set. */
void approach_begin(struct approach *approach);
/* For the call's on_free. */
void approach_end(struct approach *approach);
