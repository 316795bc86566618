/* Replays the journal of a disk that a guest has written. That is hostile input, so e2fsck does it in a jail
 * that has nothing but this disk. */
#pragma once

#include "host/keeper/machine.h"

/* Nobody else may have the disk meanwhile. */
int replay_journal(struct machine *machine, const char *disk, uint64_t size_bytes, struct error *err);
