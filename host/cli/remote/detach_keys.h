/* Finds, in what is typed, the keys that leave a shell: Ctrl-] and then d. Ctrl-] twice types it once, and
 * before any other key it is just itself. */
#pragma once

#include "protocol/base/buffer.h"
#include <stdbool.h>

#define DETACH_KEYS "Ctrl-] d"

struct detach_keys {
    bool is_half_typed, are_typed;
};

/* Appends what is meant for the shell. Returns -1 when out of memory. */
int detach_keys_sift(struct detach_keys *keys, struct bytes typed, struct buffer *out);
