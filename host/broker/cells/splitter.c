#include "host/broker/cells/splitter.h"

#include "protocol/base/macros.h"
#include "protocol/base/utf8.h"
#include <limits.h>
#include <string.h>

#define MARK "\xff\xfekiln\xfe"
#define MARK_BYTES (sizeof MARK - 1)
#define HEAD_BYTES (MARK_BYTES + 1)
#define PACKET_END 0xff
#define KEPT_BYTES (64 * KIB) /* of an idle buffer */

enum { IS_FIRST = 1, IS_LAST = 2 };
enum { UNDECIDED = -1 };

/* The length of the packet that the bytes start with, 0 if they start with none, or UNDECIDED. */
static ssize_t packet_length(struct bytes bytes) {
    if (memcmp(bytes.data, MARK, MIN(bytes.len, MARK_BYTES)) != 0) return 0;
    if (bytes.len < HEAD_BYTES) return UNDECIDED;
    if (bytes.data[MARK_BYTES] < '0' || bytes.data[MARK_BYTES] > '0' + IS_FIRST + IS_LAST) return 0;
    const uint8_t *end = memchr(bytes.data + HEAD_BYTES, PACKET_END, MIN(bytes.len, PIPE_BUF) - HEAD_BYTES);
    return end ? end + 1 - bytes.data : bytes.len < PIPE_BUF ? UNDECIDED : 0;
}

/* How many of the bytes are sure to be text. */
static size_t text_length(struct bytes bytes) {
    const uint8_t *end = bytes.data + bytes.len;
    for (const uint8_t *at = bytes.data; (at = memchr(at, MARK[0], (size_t)(end - at))); at++)
        if (packet_length((struct bytes){at, (size_t)(end - at)})) return (size_t)(at - bytes.data);
    return bytes.len - utf8_unfinished(bytes);
}

static void empty(struct buffer *buffer) {
    buffer_consume(buffer, buffer->len);
    if (buffer->capacity > KEPT_BYTES) buffer_free(buffer);
}

static int give(struct splitter *splitter, enum part_kind kind, struct bytes bytes, struct part *part) {
    if (utf8_mend(&splitter->part, bytes) < 0) return -1;
    *part = (struct part){kind, buffer_bytes(&splitter->part)};
    return 1;
}

/* A first packet gives up the message before it, which an interrupt has cut short. */
static int take_packet(struct splitter *splitter, struct bytes packet, size_t most_bytes, struct part *part) {
    struct buffer *message = &splitter->message;
    int flags = packet.data[MARK_BYTES] - '0';
    size_t len = packet.len - HEAD_BYTES - 1;
    if (flags & IS_FIRST) {
        empty(message);
        splitter->is_in_message = true;
        splitter->is_too_long = false;
    }
    if (!splitter->is_in_message) return 0;
    splitter->is_too_long |= message->len + len > most_bytes;
    if (splitter->is_too_long)
        empty(message);
    else if (buffer_append(message, packet.data + HEAD_BYTES, len) < 0)
        return -1;
    if (!(flags & IS_LAST)) return 0;

    splitter->is_in_message = false;
    int status =
        give(splitter, splitter->is_too_long ? PART_TOO_LONG : PART_MESSAGE, buffer_bytes(message), part);
    empty(message);
    return status;
}

int splitter_feed(struct splitter *splitter, struct bytes bytes) {
    return buffer_append(&splitter->undecided, bytes.data, bytes.len);
}

int splitter_next(struct splitter *splitter, size_t most_bytes, struct part *part) {
    int status = 0;
    empty(&splitter->part);
    for (struct bytes bytes; status == 0 && (bytes = buffer_bytes(&splitter->undecided)).len;) {
        size_t text_len = text_length(bytes);
        ssize_t len = text_len ? (ssize_t)text_len : packet_length(bytes);
        if (len <= 0) return 0;
        bytes.len = (size_t)len;
        buffer_consume(&splitter->undecided, bytes.len);
        status = text_len ? give(splitter, PART_TEXT, bytes, part)
                          : take_packet(splitter, bytes, most_bytes, part);
    }
    if (splitter->undecided.len == 0) empty(&splitter->undecided);
    return status;
}

void splitter_free(struct splitter *splitter) {
    buffer_free(&splitter->undecided);
    buffer_free(&splitter->message);
    buffer_free(&splitter->part);
}

/* ---- Fields ---- */

const char *fields_take(struct bytes *fields) {
    const uint8_t *field = fields->data, *end = fields->len ? memchr(field, '\0', fields->len) : NULL;
    if (!end) return NULL;
    *fields = (struct bytes){end + 1, fields->len - (size_t)(end + 1 - field)};
    return (const char *)field;
}

const char *fields_get(struct bytes fields, const char *name) {
    size_t len = strlen(name);
    for (const char *field; (field = fields_take(&fields));)
        if (strncmp(field, name, len) == 0 && field[len] == '=') return field + len + 1;
    return NULL;
}

int fields_add(struct buffer *fields, const char *name, const char *value) {
    if (buffer_append(fields, name, strlen(name)) < 0 || buffer_append(fields, "=", 1) < 0) return -1;
    return buffer_append(fields, value, strlen(value) + 1);
}
