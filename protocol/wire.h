/* One end of a link: messages to and from its two byte queues, with data checksummed and compressed. */
#pragma once

#include "protocol/message.h"
#include <zstd.h>

/* Bulk data waits while this much is queued, so that other messages never have much ahead of them. */
#define WIRE_BACKLOG_BYTES (64 * KIB)
#define WIRE_READ_BYTES (256 * KIB)

/* Working memory that all the links of one thread share. Zero it to begin. */
struct codec {
    struct frame_reader reader;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    struct buffer packed, unpacked;
};

/* Leaves the codec usable. */
void codec_free(struct codec *codec);

struct wire {
    struct codec *codec;
    struct buffer in, out; /* the owner fills one from the link and empties the other into it */
    bool compress;
    unsigned raw_frames; /* to send before compression, having just failed to pay, is tried again */
};

static inline bool wire_has_room(const struct wire *wire) {
    return wire->out.len < WIRE_BACKLOG_BYTES;
}

int wire_send(struct wire *wire, const struct message *message, struct error *err);
/* The same, but bulk data is not copied. It is added to `loans`, which must have room, and must go out with
 * `out` before either changes. */
int wire_lend(struct wire *wire, const struct message *message, struct loans *loans, struct error *err);

/* Returns 1, 0 if more bytes are needed, or -1 if the other side broke the protocol. *message is valid
 * until any wire of this codec receives again, or `in` is appended to. */
int wire_receive(struct wire *wire, struct message *message, struct error *err);

/* Drops both queues, leaving the wire ready for a new connection. */
void wire_reset(struct wire *wire);
