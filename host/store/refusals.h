/* The latest connections that a sandbox could not make, one entry for each host, port and cause.
 */
#pragma once

#include <jansson.h>
#include <kiln.h>

#define REFUSALS_KEPT 32
#define REFUSAL_WORDS_BYTES 1400

/* A zeroed one is empty. */
struct refusals {
    uint64_t mark; /* grows with each */
    json_t *entries;
};

/* Whether it was refused or unreachable. One that the rules cut is reported as refused too. */
bool is_refusal(const struct kiln_connection *connection);

/* For all that on_connection reports. If that is a refusal, and is not among those kept, returns its entry,
 * which is lent: {host, port, action, error, rule, needs_operator, count}. */
const json_t *refusals_note(struct refusals *refusals, const struct kiln_connection *connection);
/* A new array of the entries that were noted since `mark` had that value. */
json_t *refusals_since(const struct refusals *refusals, uint64_t mark);
void refusals_free(struct refusals *refusals);

/* One line on what happened, and on the option that would allow it, if there is one. */
void refusal_word(char out[static REFUSAL_WORDS_BYTES], const json_t *entry);
