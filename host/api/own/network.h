/* kiln's own routes for a sandbox's network. */
#pragma once

#include "host/api/call.h"

/* Of a create; `network` and `bridge` may be NULL. Returns false, having answered the call, or else sets the
 * wishes' licence, which is the caller's to release. */
bool own_read_network(struct call *call, json_t *network, const char *bridge, struct wishes *wishes);

call_step own_get_network, own_set_network, own_amend_network;
