/* A stream of bytes as pieces, each after its length, and a length of 0 for its end. Tunnels are framed so
 * where the vsock device cannot close one direction alone. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PIECE_HEAD_BYTES 4 /* big-endian */

/* Zeroed at the start of a stream. */
struct piece_reader {
    uint32_t left; /* of the present piece, or as much of its length as has come */
    unsigned head_bytes;
    bool has_ended;
};

void piece_write_head(uint8_t head[static PIECE_HEAD_BYTES], size_t len);
/* Takes the lengths out of what has arrived, in place, and returns how much is left. */
size_t pieces_join(struct piece_reader *reader, uint8_t *bytes, size_t len);
