/* Holds a tenant's VM to its licence and the operator's ceiling, and tells of its connections. */
#pragma once

#include "host/service/tenant.h"

#define REFUSAL_BYTES 1100

int gate_apply(struct tenant *tenant, struct error *err);
/* Whether the operator lets sandboxes reach anything. */
bool gate_is_offered(const struct service *service);

/* What one command or cell has been told of its tenant's refusals: each host once, and only so many. */
struct hearing {
    uint64_t mark;
    json_t *told;
};

struct hearing hearing_begin(const struct tenant *tenant);
/* Calls back with those that are news to it, in words for an agent. */
void hearing_catch_up(struct hearing *hearing, const struct tenant *tenant,
                      void (*tell)(void *data, const char *message), void *data);
void hearing_end(struct hearing *hearing);

/* For an entry of the tenant's `refusals`; and of a build's, which has no rules but the operator's. */
void gate_word_ceiling(const struct service *service, const json_t *entry,
                       char message[static REFUSAL_BYTES]);
void gate_word_refusal(const struct tenant *tenant, const json_t *entry, char message[static REFUSAL_BYTES]);
/* No rule lifts a limit, so this adds its option to a copy of the connection's error, if that is of one. */
void gate_name_limit(const struct kiln_connection *connection, kiln_error *error);
