/* One side of a connection: a non-blocking socket, with or without TLS. Reads and writes drive the handshake,
 * so not a byte reaches a server before it has been verified. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/macros.h"
#include <openssl/ssl.h>
#include <stdbool.h>

#define PIECE_BYTES (64 * KIB)

struct side {
    int fd;
    SSL *tls;
    struct buffer out;
    bool has_ended;      /* nothing more comes from it */
    bool is_deaf;        /* nothing more goes to it, and `out` is discarded */
    bool is_shaken;      /* its handshake is complete */
    const char *failure; /* why it ended, unless that was in good order */
};

/* These two return whether anything changed. A read appends up to PIECE_BYTES. */
bool side_read(struct side *side, struct buffer *into);
bool side_flush(struct side *side);

/* Ends what goes to it, once `out` is empty. Without TLS's farewell, it can tell that something is missing.
 */
void side_shut(struct side *side, bool with_farewell);
void side_fail(struct side *side, const char *why);
void side_close(struct side *side);
