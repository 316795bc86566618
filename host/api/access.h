/* Decides who may make a call. */
#pragma once

#include "host/api/call.h"

/* Fills in the caller and, as the route asks, the tenant and the guest's user. Someone else's sandbox is not
 * found. */
int access_grant(struct call *call, struct error *err);

/* What a request's headers, or its host name "<port>-<id>.<domain>", say of the sandbox that it is for. */
struct destination {
    char id[TENANT_ID_BYTES + 1]; /* empty for none */
    unsigned long port;           /* 0 for none */
};

struct destination destination_of(const struct http_exchange *exchange);

/* A weaker token, which follows from the sandbox's own, and is all that E2B's SDKs send for contexts. */
void traffic_token_of(const struct tenant *tenant, char token[static TOKEN_BYTES + 1]);
