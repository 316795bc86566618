/* Decides who may make a call. */
#pragma once

#include "host/api/call.h"

/* Fills in the caller and, as the route asks, the tenant and the guest's user. Someone else's sandbox is not
 * found. */
int access_grant(struct call *call, struct error *err);
/* The same as a question, which leaves the call as it was. */
bool access_would_grant(struct call *call);
/* Whether it has a good key, which then is its caller. */
bool access_has_key(struct call *call);
/* Whether it also shows that it has the cluster's key. */
bool access_is_operators(const struct call *call);

/* Whether a header of the call holds one of the server's keys or tokens. Programs in guests use the same
 * headers for their own. */
bool access_is_credential(const struct call *call, const struct http_header *header);

/* A weaker token, which follows from the sandbox's own, and is all that E2B's SDKs send for contexts. */
void traffic_token_of(const struct tenant *tenant, char token[static TOKEN_BYTES + 1]);

json_t *access_volume_token(const struct kiln_volume *volume, const char *owner);
/* For an open call with FOR_VOLUME: its volume as that is now, in the form of value_of_volume; or NULL. */
json_t *access_find_volume(struct call *call, struct error *err);
