#include "host/http/outgoing.h"

#include <string.h>

/* A chunk's size is filled in afterwards. These digits are enough for all that a stream will hold. */
#define BLANK_SIZE "00000000\r\n"

void outgoing_text(struct outgoing *outgoing, const char *text) {
    stream_write(outgoing->stream, text, strlen(text));
}

static void write_within_line(struct outgoing *outgoing, const char *text) {
    for (; *text; text++)
        stream_write(outgoing->stream, (uint8_t)*text < ' ' || *text == 0x7f ? " " : text, 1);
}

void outgoing_header(struct outgoing *outgoing, const char *name, const char *value) {
    write_within_line(outgoing, name);
    outgoing_text(outgoing, ": ");
    write_within_line(outgoing, value);
    outgoing_text(outgoing, "\r\n");
}

void outgoing_headers(struct outgoing *outgoing, const struct http_header *headers) {
    for (; headers && headers->name; headers++)
        if (headers->value) outgoing_header(outgoing, headers->name, headers->value);
}

void outgoing_declare_length(struct outgoing *outgoing, size_t len) {
    char number[24];
    snprintf(number, sizeof number, "%zu", len);
    outgoing_header(outgoing, "Content-Length", number);
}

void outgoing_declare_chunks(struct outgoing *outgoing) {
    outgoing_header(outgoing, "Transfer-Encoding", "chunked");
    outgoing->is_chunked = true;
}

void outgoing_write(struct outgoing *outgoing, struct bytes bytes) {
    if (outgoing->is_chunked && bytes.len) {
        if (!outgoing->chunk_bytes) outgoing_text(outgoing, BLANK_SIZE);
        outgoing->chunk_bytes += bytes.len;
    }
    stream_write(outgoing->stream, bytes.data, bytes.len);
}

static void close_chunk(struct outgoing *outgoing) {
    if (!outgoing->chunk_bytes || outgoing->stream->failure.code) return;
    struct buffer *output = &outgoing->stream->output;
    uint8_t *digit = output->memory + output->head + output->len - outgoing->chunk_bytes - strlen("\r\n");
    for (; outgoing->chunk_bytes; outgoing->chunk_bytes /= 16)
        *--digit = "0123456789abcdef"[outgoing->chunk_bytes % 16];
    outgoing_text(outgoing, "\r\n");
}

void outgoing_end(struct outgoing *outgoing) {
    close_chunk(outgoing);
    if (outgoing->is_chunked) outgoing_text(outgoing, "0\r\n\r\n");
}

void outgoing_send(struct outgoing *outgoing) {
    close_chunk(outgoing);
    stream_send(outgoing->stream);
}
