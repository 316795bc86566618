#include "host/api/onward.h"

#define FULL_BYTES (64 * KIB) /* past this, the side that is ahead waits */

size_t onward_take_body(struct call *call, struct bytes bytes) {
    if (!call->onward || fetch_backlog(call->onward) >= FULL_BYTES) return 0;
    fetch_write(call->onward, bytes);
    return bytes.len;
}

void onward_end_body(struct call *call) {
    if (call->onward) fetch_end_body(call->onward);
}

void onward_resume_reply(struct call *call) {
    if (call->onward) fetch_resume(call->onward);
}

void onward_begin_reply(struct call *call, int status, const struct http_header *headers) {
    http_begin(call->exchange, status, headers);
    call->has_begun = true;
}

static size_t on_reply_body(void *data, struct bytes bytes) {
    if (call_unsent_bytes(data) >= FULL_BYTES) return 0;
    call_add_bytes(data, bytes);
    return bytes.len;
}

static void on_request_sent(void *data) {
    call_resume_body(data);
}

struct fetch_options onward_options(struct call *call) {
    const struct http_exchange *exchange = call->exchange;
    return (struct fetch_options){
        .method = http_method(exchange),
        .streams_body = http_header(exchange, "Content-Length") || http_header(exchange, "Transfer-Encoding"),
        .on_body = on_reply_body,
        .on_drain = on_request_sent,
        .data = call,
    };
}
