/* Splits a multipart/form-data body into its parts as it arrives, in bounded memory and with no I/O. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"

struct multipart;

struct multipart_event {
    enum { MULTIPART_MORE, MULTIPART_PART, MULTIPART_BYTES, MULTIPART_PART_END, MULTIPART_END } kind;
    const char *name, *filename; /* of MULTIPART_PART, with escapes undone; the filename may be NULL */
    struct bytes bytes;          /* of MULTIPART_BYTES; never empty */
};

/* Returns NULL if the Content-Type names no usable boundary. */
struct multipart *multipart_open(const char *content_type, struct error *err);
/* Takes bytes off the front of `input`, up to the next event. MULTIPART_MORE means that all of it was taken.
 * The event's text and bytes may lie in the input, and are valid until the next call. After MULTIPART_END the
 * rest is ignored. */
int multipart_next(struct multipart *multipart, struct bytes *input, struct multipart_event *event,
                   struct error *err);
/* NULL is allowed. */
void multipart_free(struct multipart *multipart);
