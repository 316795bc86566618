/* A snapshot's memory as a plain file, which all VMs that run from it map copy-on-write. Each has a hard link
 * in its own folder. One more lies on a shelf, for the next VM to find, until it is the last. */
#pragma once

#include "host/disk/snapshot.h"

/* Makes the file `path`, on the shelf's file system. */
int memories_take(const char *shelf, const struct snapshot *snapshot, const char *path, carry_on_cb *carry_on,
                  struct error *err);
void memories_sweep(const char *shelf);
