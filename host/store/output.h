/* The rows that hold jobs' output, a passage in each. */
#pragma once

#include "host/store/database.h"
#include "host/store/passage.h"

/* How much of the cap is for the start of the output. */
static inline uint64_t output_head_bytes(uint64_t cap_bytes) {
    return cap_bytes / 8;
}

/* The event of a sandbox's job, or 0. */
int64_t output_find_event(struct database *database, const char *sandbox, uint64_t job);

/* Adds what is new in the passage, and removes from the middle what is then over the cap. */
void output_store(struct database *database, int64_t event, const struct passage *passage,
                  uint64_t cap_bytes);

/* Calls back with the last `most_bytes` that are kept, in order. The callback returns -1 when out of memory.
 */
void output_read(struct database *database, int64_t event, uint64_t most_bytes,
                 int (*on_piece)(void *data, const struct piece_of_output *piece), void *data);
