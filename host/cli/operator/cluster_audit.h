/* Searches the audit logs of all nodes, through this home's server. */
#pragma once

#include "host/store/audit.h"

/* Whether the home is a node's, and its server is there to ask. */
bool cluster_audit_is_at_hand(const char *home);
/* As search_each, but it holds all matches in memory. */
int cluster_audit_search(const struct audit_query *query, bool (*on_event)(void *data, json_t *event),
                         void *data, struct error *err);
