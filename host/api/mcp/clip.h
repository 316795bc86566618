/* A clip: the start and the end of a text of any length, taken as it streams. */
#pragma once

#include "protocol/base/buffer.h"
#include <stdbool.h>
#include <stdio.h>

struct clip {
    size_t most_bytes; /* set this, and zero the rest */
    uint64_t seen_bytes;
    struct buffer head, tail;
    bool is_mid_line;
};

void clip_add(struct clip *clip, struct bytes bytes);
void clip_add_text(struct clip *clip, const char *text);
/* Adds a newline, unless it is at the start of a line. */
void clip_end_line(struct clip *clip);
/* Writes all of it, or else its two ends with a note between them. */
void clip_print(const struct clip *clip, FILE *out);
void clip_free(struct clip *clip);

/* These trim a piece that was cut out of a text: to a line's end if one is near, else to a character's. */
struct bytes trim_cut_end(struct bytes piece);
struct bytes trim_cut_start(struct bytes piece);
/* Leaves out what a cut has left of a character before the piece. */
struct bytes skip_broken_character(struct bytes piece);
