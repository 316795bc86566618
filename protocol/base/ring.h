/* A queue of bytes with a fixed capacity. Its memory is taken on first use. */
#pragma once

#include "protocol/base/buffer.h"

struct ring {
    size_t capacity; /* set this, and zero the rest */
    uint8_t *memory;
    size_t head, len;
};

static inline size_t ring_room(const struct ring *ring) {
    return ring->capacity - ring->len;
}

/* The longest unbroken run of bytes that starts `skip` bytes from the front. */
struct bytes ring_peek(const struct ring *ring, size_t skip);
/* The longest unbroken free run, or NULL when out of memory. Adding to `ring->len` keeps bytes put there. */
uint8_t *ring_reserve(struct ring *ring, size_t *len);
/* `len` must fit. Returns -1 when out of memory. */
int ring_append(struct ring *ring, const void *data, size_t len);
/* Empties the ring onto the end of a buffer. Returns -1 when out of memory. */
int ring_move(struct ring *ring, struct buffer *to);
void ring_consume(struct ring *ring, size_t len);
/* Leaves the ring empty and still usable. */
void ring_free(struct ring *ring);
