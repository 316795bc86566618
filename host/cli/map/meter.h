/* Tells how a map is getting on, on stderr: a bar if that is a terminal, each failure, and a summary. */
#pragma once

#include "host/cli/map/item.h"
#include "host/cli/outlet.h"

#define METER_TICK_MS 200

/* `total` is 0 if it is not known. From now on, kiln's own words never block. */
int meter_open(uint64_t total, bool is_quiet, struct error *err);

void meter_count(const struct item *item);
/* Says that the item has failed, and will be tried again. */
void meter_note_retry(const struct item *item);
void meter_warn(const struct item *item, const char *warning);

/* Draws the bar, if a tick has passed. */
void meter_draw(void);
/* Takes the bar off the screen, if that is where the outlet leads. */
void meter_make_way(const struct outlet *outlet);
/* Takes it off for words on stderr. */
void meter_clear(void);
/* Takes it off for good, and gives the summary. */
void meter_close(void);

bool meter_has_failures(void);
