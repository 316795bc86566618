#include "protocol/pieces.h"

#include "protocol/base/macros.h"
#include <string.h>

void piece_write_head(uint8_t head[static PIECE_HEAD_BYTES], size_t len) {
    for (int i = PIECE_HEAD_BYTES - 1; i >= 0; i--, len >>= 8) head[i] = (uint8_t)len;
}

size_t pieces_join(struct piece_reader *reader, uint8_t *bytes, size_t len) {
    size_t kept = 0;
    for (size_t at = 0; at < len && !reader->has_ended;) {
        if (reader->head_bytes < PIECE_HEAD_BYTES) {
            reader->left = reader->left << 8 | bytes[at++];
            reader->has_ended = ++reader->head_bytes == PIECE_HEAD_BYTES && reader->left == 0;
            continue;
        }
        size_t count = MIN(len - at, reader->left);
        memmove(bytes + kept, bytes + at, count);
        kept += count;
        at += count;
        reader->left -= (uint32_t)count;
        if (reader->left == 0) reader->head_bytes = 0;
    }
    return kept;
}
