/* Keys' budgets, in a file of the home that `kiln key budget` may replace while a server runs. A budget is an
 * object with a key's `name`, and a number for each measure that it limits. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>

#define BUDGETS_FILE "budgets.json"
#define MOST_BUDGET 1e15

/* The first is a count at one moment, and the others add up over a day. */
enum measure { SANDBOXES_AT_ONCE, CPU_SECONDS, MEMORY_GIB_HOURS, EGRESS_BYTES, COST, MEASURE_COUNT };

extern const struct measure_words {
    const char *member; /* in JSON */
    const char *option; /* of `kiln key budget` */
    const char *noun;
} measure_words[MEASURE_COUNT];

/* A whole number of sandboxes or bytes, and otherwise a real one. */
json_t *value_of_measure(enum measure measure, double amount);

struct figure {
    char text[32];
};

/* With no exponent, and at most that many decimals. */
struct figure figure_of(double amount, int decimals);

struct budgets;

/* Fails if the file is there and cannot be read. */
int budgets_open(const char *home, struct budgets **budgets, struct error *err);
/* NULL is allowed. */
void budgets_close(struct budgets *budgets);
/* Reads the file if it has changed. Fails once for each version that cannot be read; the last good one holds.
 */
int budgets_refresh(struct budgets *budgets, struct error *err);
/* Lends the key's budget until the next refresh; or returns NULL. */
const json_t *budgets_find(const struct budgets *budgets, const char *key);

/* Blocks. Sets the members of `changes`, which may have none, in the key's budget, and removes those that are
 * null. Returns the budget as it then is, or NULL. */
json_t *budgets_amend(const char *home, const char *key, json_t *changes, struct error *err);
