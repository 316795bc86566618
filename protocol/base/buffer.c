#include "protocol/base/buffer.h"

#include "protocol/base/macros.h"
#include <stdlib.h>
#include <string.h>

uint8_t *buffer_reserve(struct buffer *buffer, size_t len) {
    if (buffer->memory && len <= buffer->capacity - buffer->head - buffer->len)
        return buffer->memory + buffer->head + buffer->len;
    if (len > SIZE_MAX / 4 - buffer->len) return NULL;

    /* Keeping as much spare room as there are bytes to move makes the moves cost O(1) a byte. */
    size_t wanted = MAX(2 * buffer->len + len, 256);
    if (!buffer->memory || wanted > buffer->capacity) {
        uint8_t *grown = realloc(buffer->memory, wanted);
        if (!grown) return NULL;
        buffer->memory = grown;
        buffer->capacity = wanted;
    }
    if (buffer->head) memmove(buffer->memory, buffer->memory + buffer->head, buffer->len);
    buffer->head = 0;
    return buffer->memory + buffer->len;
}

int buffer_append(struct buffer *buffer, const void *data, size_t len) {
    if (len == 0) return 0;
    uint8_t *room = buffer_reserve(buffer, len);
    if (!room) return -1;
    memcpy(room, data, len);
    buffer->len += len;
    return 0;
}

void buffer_consume(struct buffer *buffer, size_t len) {
    buffer->len -= len;
    buffer->head = buffer->len ? buffer->head + len : 0;
}

void buffer_free(struct buffer *buffer) {
    free(buffer->memory);
    *buffer = (struct buffer){0};
}
