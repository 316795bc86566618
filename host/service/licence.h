/* A licence: what a sandbox's owner lets it reach. It is a JSON object, which is replaced but never changed.
 * A member that is missing is empty.
 *
 *   allow, deny   rules, as for libkiln
 *   headers       {HOST: {NAME: VALUE}}, for requests to that host; values may hold placeholders
 *   secrets       those whose placeholders the guest may use itself, for the hosts that they are bound to
 *   opens_hosts   whether those hosts are allowed as well
 *   names_secrets whether each of those secrets has a variable of its name
 *   no_internet   E2B's allow_internet_access was false
 *   bridge        the sandbox has a card on that, and nothing else applies
 *
 * Secrets go by what stands in their placeholders. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <stdbool.h>

#define EVERYWHERE "*"
#define MAX_HEADERS 256
#define SECRET_OPENING "${e2b.secrets."

/* Applied in this order. Any may be NULL. */
struct revision {
    json_t *replaced; /* members of a licence */
    json_t *removed;  /* words, from whichever list has them */
    json_t *added;    /* lists of a licence */
};

/* These three return a new one, or NULL. The first is for a sandbox that asks for nothing. */
json_t *licence_open(void);
/* The rules alone: headers and secrets were given to one sandbox, and not to its copies. */
json_t *licence_for_copy(const json_t *licence);
json_t *licence_revise(const json_t *licence, const struct revision *revision, struct error *err);

int licence_check(const json_t *licence, struct error *err);
const char *licence_bridge(const json_t *licence);
/* Returns it with all of its lists, and with or without the headers' values. */
json_t *licence_describe(const json_t *licence, bool with_values);

/* Sets the member of `names` for each secret whose placeholder is in the text. */
int placeholders_gather(const char *text, json_t *names);
/* The same for an object of texts, and for all that a licence uses. */
int placeholders_gather_all(json_t *texts, json_t *names);
json_t *licence_secrets(const json_t *licence);

/* ---- Arrays of strings. NULL is an empty one. ---- */

bool texts_have(const json_t *words, const char *word);
/* A list that ends with NULL and borrows the strings, or the object's keys; NULL when out of memory. */
const char **texts_borrow(json_t *words);
