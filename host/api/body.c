#include "host/api/body.h"

#include "host/api/fields.h"
#include "host/api/state.h"
#include <endian.h>
#include <inttypes.h>
#include <string.h>

#define MIN_BODIES_BYTES (256 * MIB)
#define SMALL_BODY_BYTES (16 * KIB) /* which is never refused for the others' sake */

static bool check_size(struct call *call, uint64_t bytes) {
    uint64_t most_bytes = call->api->options.max_body_bytes;
    if (bytes <= most_bytes) return true;
    call_refuse(call, EMSGSIZE,
                "the request is over the limit of %" PRIu64 " bytes (--max-body); send large data as a file",
                most_bytes);
    return false;
}

/* Until the call ends, or reads another message. */
static bool claim_memory(struct call *call, size_t bytes) {
    struct api *api = call->api;
    api->body_bytes += bytes - call->body_bytes;
    call->body_bytes = bytes;
    if (bytes <= SMALL_BODY_BYTES ||
        api->body_bytes <= MAX(MIN_BODIES_BYTES, 2 * api->options.max_body_bytes))
        return true;
    call_refuse(call, EAGAIN, "the server is holding too many large requests; try again shortly");
    return false;
}

/* Returns whether the buffer then has that many bytes. */
static bool fill(struct call *call, struct bytes *input, size_t len) {
    if (call->buffer.len >= len) return true;
    size_t taken = MIN(len - call->buffer.len, input->len);
    if (taken == 0 || !claim_memory(call, call->buffer.len + taken)) return false;
    if (buffer_append(&call->buffer, input->data, taken) < 0) call_fail(call, &NO_MEMORY);
    *input = (struct bytes){input->data + taken, input->len - taken};
    return call->buffer.len == len;
}

json_t *body_next_frame(struct call *call, struct bytes *input) {
    uint32_t len;
    const uint8_t *head = fill(call, input, FRAME_HEAD_BYTES) ? buffer_bytes(&call->buffer).data : NULL;
    if (!head) return NULL;
    memcpy(&len, head + 1, sizeof len);
    len = be32toh(len);
    if (head[0] != 0) {
        call_refuse(
            call, EINVAL,
            "the request is not in plain Connect frames; send application/connect+json, uncompressed");
        return NULL;
    }
    if (!check_size(call, len) || !fill(call, input, FRAME_HEAD_BYTES + (size_t)len)) return NULL;
    json_t *message =
        parse_object(call, (struct bytes){buffer_bytes(&call->buffer).data + FRAME_HEAD_BYTES, len});
    buffer_free(&call->buffer);
    return message;
}

static size_t on_body(struct call *call, struct bytes bytes) {
    struct bytes rest = bytes;
    if (call->dialect != FRAMES) {
        if (check_size(call, call->buffer.len + bytes.len)) fill(call, &rest, call->buffer.len + bytes.len);
        return bytes.len;
    }
    if (!call->body) call->body = body_next_frame(call, &rest);
    if (call->body && rest.len) call_refuse(call, EINVAL, "this method takes one message, and got more");
    return bytes.len;
}

static void on_body_end(struct call *call) {
    if (call->dialect != FRAMES)
        call->body = parse_object(call, buffer_bytes(&call->buffer));
    else if (!call->body)
        call_refuse(call, EINVAL, "the request ended before its message did");
    buffer_free(&call->buffer);
    call_watch(call, NULL);
    if (call->body) call->next(call);
}

static void on_bytes_end(struct call *call) {
    call_watch(call, NULL);
    call->next(call);
}

static void start_reading(struct call *call, const struct call_events *events, call_step *then) {
    const char *length = http_header(call->exchange, "Content-Length");
    call->next = then;
    if (check_size(call, length ? strtoull(length, NULL, 10) : 0)) call_watch(call, events);
}

void body_read(struct call *call, call_step *then) {
    static const struct call_events events = {.on_body = on_body, .on_body_end = on_body_end};
    start_reading(call, &events, then);
}

void body_read_bytes(struct call *call, call_step *then) {
    static const struct call_events events = {.on_body = on_body, .on_body_end = on_bytes_end};
    start_reading(call, &events, then);
}
