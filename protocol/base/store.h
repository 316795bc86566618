/* Writes a stream to a new file, and if asked, the bulk of a large one past the page cache. Filling that
 * cache costs a guest several times what the link does, and the host has to find the memory for it. Calls
 * fail with -1 and errno. */
#pragma once

#include "protocol/base/buffer.h"
#include <stdbool.h>

/* Set the first two, and zero the rest. */
struct store {
    int fd;           /* borrowed */
    bool skips_cache; /* only for a regular file */
    uint64_t written_bytes;
    uint8_t *chunk;
    size_t held_bytes;
};

int store_write(struct store *store, struct bytes bytes);
/* Takes all that a descriptor has, to its end. */
int store_copy(struct store *store, int from);
/* Writes what is still held. The store is then ready for another file. */
int store_finish(struct store *store);
void store_free(struct store *store);
