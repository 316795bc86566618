/* Writes one request or reply to a stream. */
#pragma once

#include "host/http/server.h"
#include "host/http/stream.h"

struct outgoing {
    struct stream *stream; /* set this, and zero the rest */
    bool is_chunked;
    size_t chunk_bytes; /* of the chunk that is still growing, at the end of the stream's output */
};

/* For the first line, and the empty one after the headers. */
void outgoing_text(struct outgoing *outgoing, const char *text);
/* Control characters become spaces, so that no header can start another line. */
void outgoing_header(struct outgoing *outgoing, const char *name, const char *value);
/* `headers` may be NULL. */
void outgoing_headers(struct outgoing *outgoing, const struct http_header *headers);
/* These add the header that says how the body will end. */
void outgoing_declare_length(struct outgoing *outgoing, size_t len);
void outgoing_declare_chunks(struct outgoing *outgoing);

/* What is written between two sends becomes one chunk. */
void outgoing_write(struct outgoing *outgoing, struct bytes bytes);
void outgoing_end(struct outgoing *outgoing);
/* Use this in place of stream_send. */
void outgoing_send(struct outgoing *outgoing);
