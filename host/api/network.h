/* What E2B's routes and kiln's own share in changing a sandbox's network. */
#pragma once

#include "host/api/call.h"

/* Orders the revision, whose members it takes over. One that is NULL is left out. */
void network_revise(struct call *call, struct revision revision, call_step *then);

/* Adds an object of strings to a licence's `headers`. Hosts and names match in any letter case, and the later
 * value wins. `headers` may be NULL. */
int network_add_headers(json_t *by_host, const char *host, json_t *headers);
