/* What the keeper of a detached VM holds for the next broker: entries that mean nothing to the keeper. */
#pragma once

#include "host/keeper/control.h"

/* Adds, replaces or drops one. */
int held_change(const struct hold *hold, struct error *err);
uint64_t held_last_job_id(void);
/* Sends them all to the broker, oldest first. */
void held_hand_over(void);
