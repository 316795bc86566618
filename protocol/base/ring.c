#include "protocol/base/ring.h"

#include "protocol/base/macros.h"
#include <stdlib.h>
#include <string.h>

struct bytes ring_peek(const struct ring *ring, size_t skip) {
    if (skip >= ring->len) return (struct bytes){0};
    size_t at = (ring->head + skip) % ring->capacity;
    return (struct bytes){ring->memory + at, MIN(ring->len - skip, ring->capacity - at)};
}

uint8_t *ring_reserve(struct ring *ring, size_t *len) {
    if (!ring->memory) ring->memory = malloc(ring->capacity);
    if (!ring->memory) return NULL;
    size_t at = (ring->head + ring->len) % ring->capacity;
    *len = MIN(ring_room(ring), ring->capacity - at);
    return ring->memory + at;
}

int ring_append(struct ring *ring, const void *data, size_t len) {
    for (size_t done = 0, run; done < len; done += run) {
        uint8_t *room = ring_reserve(ring, &run);
        if (!room) return -1;
        run = MIN(run, len - done);
        memcpy(room, (const uint8_t *)data + done, run);
        ring->len += run;
    }
    return 0;
}

int ring_move(struct ring *ring, struct buffer *to) {
    while (ring->len) {
        struct bytes run = ring_peek(ring, 0);
        if (buffer_append(to, run.data, run.len) < 0) return -1;
        ring_consume(ring, run.len);
    }
    return 0;
}

void ring_consume(struct ring *ring, size_t len) {
    ring->len -= len;
    /* Starting over when empty keeps a quiet ring to its first page. */
    ring->head = ring->len ? (ring->head + len) % ring->capacity : 0;
}

void ring_free(struct ring *ring) {
    free(ring->memory);
    *ring = (struct ring){.capacity = ring->capacity};
}
