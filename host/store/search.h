/* Finds events in the audit log. */
#pragma once

#include "host/store/audit.h"

/* Blocks, and needs no clerk. Calls back with each match, oldest first and as audit_search describes it,
 * until the callback returns false. A limit of 0 is none here. Memory does not grow with the number of
 * matches. */
int search_each(const char *home, const struct audit_query *query,
                bool (*on_event)(void *data, json_t *event), void *data, struct error *err);

/* Blocks too. Calls back with the output that is kept for an event, and tells how much its job printed in
 * all.
 */
int search_output(const char *home, uint64_t event,
                  int (*on_piece)(void *data, const struct piece_of_output *piece), void *data,
                  uint64_t *printed_bytes, struct error *err);
