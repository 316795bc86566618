/* Turns a map's input into items, on a thread that stays one item ahead. */
#pragma once

#include "host/cli/map/journal.h"

/* "-" is stdin. */
int intake_open(const char *path, struct error *err);
/* Blocks to read a regular file through: counts its items, and compares them with the journal before any
 * runs. Leaves *count alone for a stream, which is compared as it comes. */
int intake_survey(struct journal *journal, uint64_t *count, struct error *err);

int intake_start(const struct task *task, struct journal *journal, struct error *err);
/* The thread may wait for input for ever, but has no more use for the task or the journal after this. */
void intake_stop(void);

bool intake_has_item(void);
/* The caller owns it. */
struct item *intake_take(void);
/* True once every item has been taken. *failure is then what cut the input short, or NULL. */
bool intake_has_ended(const struct error **failure);
