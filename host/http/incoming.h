/* Reads one request or reply as it arrives, with llhttp and no I/O. */
#pragma once

#include "host/http/request_line.h"
#include "host/http/server.h"

struct incoming {
    enum { INCOMING_HEAD, INCOMING_BODY, INCOMING_WHOLE } stage;
    llhttp_t parser;
    bool answers_head;                    /* set this for the reply to a HEAD request */
    size_t framing_bytes, max_head_bytes; /* the first counts what has come since the latest of the body */

    /* Once the head has arrived. */
    char *target; /* of a request */
    struct http_header *headers;
    bool keeps_alive;
    struct bytes body; /* the next of it, unchunked, where the input was; take from it with bytes_skip */

    /* The rest is private. */
    struct request_line line;
    struct buffer texts; /* the target, then each name and value, with NULs between */
    size_t header_count;
    const char *unchecked; /* in the input */
    char last_framing;
    struct error fault;
};

void incoming_init(struct incoming *incoming, llhttp_type_t type, size_t max_head_bytes);
/* Consumes input, up to the end of the head or else of the message. Does nothing while `body` holds bytes.
 * Fails with E2BIG if the head is too long, or the trailers or a chunk's extensions are. */
int incoming_parse(struct incoming *incoming, struct buffer *input, struct error *err);
/* Says that no more input will come, which is how some replies end. */
void incoming_finish(struct incoming *incoming);
/* How much of the body is known to be still to come. */
uint64_t incoming_awaited_bytes(const struct incoming *incoming);
void incoming_free(struct incoming *incoming);

static inline void bytes_skip(struct bytes *bytes, size_t len) {
    if (len) *bytes = (struct bytes){bytes->data + len, bytes->len - len};
}
