/* Reads the lines of a JSON Lines file or stream, as editors and other systems save them. Calls block. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <stdbool.h>

#define LINE_MAX_BYTES (64 * MIB)

/* Set the descriptor, which is borrowed, and zero the rest. */
struct lines {
    int fd;
    struct buffer unread;
    uint64_t count;
    bool has_ended;
};

struct line {
    uint64_t number;   /* from 1; blank lines count */
    struct bytes text; /* without a byte order mark or blanks at its ends; valid until the next call */
    bool is_too_long;  /* and then it has no text */
};

/* Returns 1 with the next line that is not blank, and 0 at the end. */
int lines_next(struct lines *lines, struct line *line, struct error *err);
void lines_free(struct lines *lines);
