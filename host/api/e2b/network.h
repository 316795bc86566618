/* E2B's settings for a sandbox's network, to and from a licence. */
#pragma once

#include "host/api/call.h"

/* Of a create, whose variables are in the wishes. Returns false, having answered the call, or else sets what
 * they say of ports, and their licence, which is the caller's to release. */
bool e2b_read_network(struct call *call, json_t *network, struct wishes *wishes);
void e2b_update_network(struct call *call);
json_t *e2b_network(const struct tenant *tenant);
