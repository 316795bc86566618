/* Takes finished items to the journal, and then to stdout, in their order if that is asked for. The disk's
 * part is done on libuv's pool, a batch at a time. */
#pragma once

#include "host/cli/map/journal.h"

int results_open(struct journal *journal, bool is_ordered, struct error *err);

/* Takes the item over. A caller with more to come starts none of it while there is no room. */
void results_add(struct item *item);
bool results_have_room(void);

/* No more will come, so what waits for an earlier item's result is written without it. */
void results_end(void);
/* Whether the journal has all that was added. */
bool results_are_stored(void);
/* Whether stdout's outlet has been given all that it can be given. */
bool results_are_sent(void);

/* Why a result could not be stored or written, or NULL. */
const struct error *results_failure(void);
