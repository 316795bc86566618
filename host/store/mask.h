/* Hides secrets' values in text, and in streams wherever their chunks end. Each byte of a value becomes '*',
 * so that offsets into a stream stay true.
 *
 * Only a value that is lent to the guest is known by its start. If any other were masked or held back for
 * that, whoever can print and see the effect could find it a byte at a time. */
#pragma once

#include "protocol/base/buffer.h"
#include <jansson.h>
#include <stdbool.h>

/* A shorter value would blot out ordinary text, and give itself away by that. */
#define MASK_LEAST_BYTES 4
#define MASK_MOST_VALUES 256 /* past this the oldest gives way */

/* A set of values. NULL is an empty one. */
struct mask;

/* Returns -1 when out of memory. */
int mask_add(struct mask **mask, const char *value, bool is_lent);
struct mask *mask_hold(struct mask *mask);
void mask_release(struct mask *mask);

void mask_text(const struct mask *mask, char *text);
/* Returns a masked copy, or NULL when out of memory. */
json_t *mask_json(const struct mask *mask, const json_t *value);

/* A zeroed one is ready. */
struct mask_stream {
    struct buffer held;                 /* masked so far; whoever takes bytes consumes them */
    uint32_t matched[MASK_MOST_VALUES]; /* how much of each value the stream ends with */
    size_t unsettled;                   /* the most of those, for the lent ones */
    size_t known;                       /* how many values it has met */
};

/* Adds to `held`. `taken` ends with what was last taken from there, as far as that can still be masked.
 * Returns -1, and adds nothing, when out of memory. */
int mask_stream_add(struct mask_stream *stream, const struct mask *mask, struct bytes bytes,
                    struct buffer *taken);
/* The front of `held`, without what may yet turn out to begin a lent value. */
struct bytes mask_stream_settled(const struct mask_stream *stream);
/* All of `held`, for when the rest cannot be waited for. What looks like the start of one is masked. */
struct bytes mask_stream_force(struct mask_stream *stream);
