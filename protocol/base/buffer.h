/* A growable queue of bytes, always contiguous. A zeroed buffer is empty and ready for use.
 * It has no limit of its own: whoever appends must bound it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Bytes that someone else owns. */
struct bytes {
    const uint8_t *data;
    size_t len;
};

struct buffer {
    uint8_t *memory;
    size_t capacity, head, len;
};

#define MAX_LOANS 2 /* more make a transfer no faster, and a key has to wait for them all */

/* Bytes that belong in a buffer, each after `at` of its own, and have been left where they are. */
struct loans {
    size_t count;
    struct loan {
        size_t at;
        struct bytes bytes;
    } each[MAX_LOANS];
};

static inline struct bytes buffer_bytes(const struct buffer *buffer) {
    return buffer->memory ? (struct bytes){buffer->memory + buffer->head, buffer->len} : (struct bytes){0};
}

/* Returns room for `len` more bytes, or NULL when out of memory. Adding to `buffer->len` keeps them. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t len);
/* Returns -1 when out of memory. */
int buffer_append(struct buffer *buffer, const void *data, size_t len);
/* Takes bytes off the front. They stay readable until the next reserve, append or free. */
void buffer_consume(struct buffer *buffer, size_t len);
/* Leaves the buffer empty and still usable. */
void buffer_free(struct buffer *buffer);
