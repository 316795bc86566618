/* Results that wait for their turn, in a temporary file with no name. Calls block. A zeroed spool is empty.
 */
#pragma once

#include "host/store/database.h"

struct spool {
    struct database database;
    uint64_t count;
};

int spool_add(struct spool *spool, uint64_t place, struct bytes result, struct error *err);
/* Moves the first result onto a buffer, unless its place is past *place, and sets *place to the one after it.
 * Returns whether it did. */
int spool_take(struct spool *spool, uint64_t *place, struct buffer *onto, struct error *err);
void spool_close(struct spool *spool);
