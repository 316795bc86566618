/* A debt: a fetched secret that has yet to be revoked. It is a file that its holder keeps locked, so that if
 * that process is killed, another finds it. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>

struct debt;

/* `terms` is {name, revoke, value, handle, sandbox}. Returns NULL if it cannot be written. */
struct debt *debt_record(const char *home, json_t *terms, struct error *err);
/* Removes and frees it. `debt` may be NULL. */
void debt_clear(struct debt *debt);

/* Blocks. Hands over each debt that nobody holds, and lends its terms. */
void debts_claim(const char *home, void (*take)(void *data, struct debt *debt, json_t *terms), void *data);
