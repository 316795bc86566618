/* Splits one of a runner's outputs into what cells print and the messages that the runner puts among that. It
 * has no I/O. docs/protocol.md gives the format. */
#pragma once

#include "protocol/base/buffer.h"
#include <stdbool.h>

/* A zeroed one is ready for use. */
struct splitter {
    struct buffer undecided, message, part;
    bool is_in_message, is_too_long;
};

enum part_kind {
    PART_TEXT,     /* whole characters of UTF-8 */
    PART_MESSAGE,  /* fields of UTF-8, each "name=value" and a NUL */
    PART_TOO_LONG, /* in place of a message */
};

struct part {
    enum part_kind kind;
    struct bytes bytes; /* valid until the next call */
};

/* These return -1 when out of memory. Take all parts before feeding it again. */
int splitter_feed(struct splitter *splitter, struct bytes bytes);
/* Returns 1 with a part, or 0. A message of more than `most_bytes` is not kept. */
int splitter_next(struct splitter *splitter, size_t most_bytes, struct part *part);
void splitter_free(struct splitter *splitter);

/* Takes the first field off a message, or returns NULL if none is left. */
const char *fields_take(struct bytes *fields);
/* The value of the first field with that name, or NULL. */
const char *fields_get(struct bytes fields, const char *name);
/* Returns -1 when out of memory. */
int fields_add(struct buffer *fields, const char *name, const char *value);
