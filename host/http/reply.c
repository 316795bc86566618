/* The half of an exchange that is written. */
#include "host/http/exchange.h"

#include "protocol/base/cleanup.h"
#include <jansson.h>
#include <string.h>
#include <time.h>

static const char *phrase_of(int status) {
    static const char *const PHRASES[] = {
        [101] = "Switching Protocols",
        [200] = "OK",
        [201] = "Created",
        [204] = "No Content",
        [206] = "Partial Content",
        [301] = "Moved Permanently",
        [302] = "Found",
        [303] = "See Other",
        [304] = "Not Modified",
        [307] = "Temporary Redirect",
        [308] = "Permanent Redirect",
        [400] = "Bad Request",
        [401] = "Unauthorized",
        [403] = "Forbidden",
        [404] = "Not Found",
        [405] = "Method Not Allowed",
        [408] = "Request Timeout",
        [409] = "Conflict",
        [413] = "Content Too Large",
        [415] = "Unsupported Media Type",
        [416] = "Range Not Satisfiable",
        [422] = "Unprocessable Content",
        [429] = "Too Many Requests",
        [431] = "Request Header Fields Too Large",
        [500] = "Internal Server Error",
        [501] = "Not Implemented",
        [502] = "Bad Gateway",
        [503] = "Service Unavailable",
        [504] = "Gateway Timeout",
        [507] = "Insufficient Storage",
    };
    return (size_t)status < COUNT_OF(PHRASES) && PHRASES[status] ? PHRASES[status] : "";
}

static void write_head(struct outgoing *reply, int status, const struct http_header *headers) {
    char text[64];
    snprintf(text, sizeof text, "HTTP/1.1 %d %s\r\n", status, phrase_of(status));
    outgoing_text(reply, text);

    struct tm now;
    strftime(text, sizeof text, "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&(time_t){time(NULL)}, &now));
    if (!http_find_header(headers, "Date")) outgoing_header(reply, "Date", text);
    outgoing_headers(reply, headers);
}

static bool speaks_1_1(const struct http_exchange *exchange) {
    return exchange->request->parser.http_minor > 0;
}

/* `whole` is the body if that is known already, or else NULL. */
static void frame_body(struct http_exchange *exchange, const char *length, const struct bytes *whole) {
    if (length) {
        exchange->has_length = !exchange->is_bodiless;
        exchange->owed_bytes = strtoull(length, NULL, 10);
    } else if (whole) {
        outgoing_declare_length(&exchange->reply, whole->len);
    } else if (!exchange->is_bodiless) {
        if (speaks_1_1(exchange))
            outgoing_declare_chunks(&exchange->reply);
        else
            exchange->keeps_alive = false;
    }
}

/* A client that was never asked for its body may or may not send it, so what follows cannot be read. */
static bool is_body_in_the_way(const struct http_exchange *exchange, bool is_unwanted) {
    if (exchange->request->stage == INCOMING_WHOLE) return false;
    return exchange->awaits_continue ||
           (is_unwanted && incoming_awaited_bytes(exchange->request) > MAX_DISCARDED_BYTES);
}

static void begin(struct http_exchange *exchange, int status, const struct http_header *headers,
                  const struct bytes *whole) {
    struct outgoing *reply = &exchange->reply;
    bool has_no_content = status == 204 || status == 304;
    exchange->stage = REPLY_BEGUN;
    exchange->is_bodiless = has_no_content || exchange->request->parser.method == HTTP_HEAD;
    if (is_body_in_the_way(exchange, whole)) exchange->keeps_alive = false;

    write_head(reply, status, headers);
    if (!has_no_content) frame_body(exchange, http_find_header(headers, "Content-Length"), whole);
    if (!exchange->keeps_alive)
        outgoing_header(reply, "Connection", "close");
    else if (!speaks_1_1(exchange))
        outgoing_header(reply, "Connection", "keep-alive");
    outgoing_text(reply, "\r\n");
    stream_wake(reply->stream);
}

void http_begin(struct http_exchange *exchange, int status, const struct http_header *headers) {
    if (exchange->stage != REPLY_AWAITED) return;
    request_invite_body(exchange);
    begin(exchange, status, headers, NULL);
}

void http_write(struct http_exchange *exchange, struct bytes bytes) {
    if (exchange->stage != REPLY_BEGUN) return;
    if (exchange->has_length) {
        bytes.len = MIN(bytes.len, exchange->owed_bytes);
        exchange->owed_bytes -= bytes.len;
    }
    if (!exchange->is_bodiless) outgoing_write(&exchange->reply, bytes);
    exchange->owes_drain = true;
    stream_wake(exchange->reply.stream);
}

void http_abort(struct http_exchange *exchange) {
    exchange->is_cut = exchange->counterpart;
    if (exchange->stage == REPLY_OVER && !exchange->is_cut) return;
    exchange->stage = REPLY_OVER;
    exchange->keeps_alive = false;
    stream_wake(exchange->reply.stream);
}

void http_end(struct http_exchange *exchange) {
    if (exchange->stage != REPLY_BEGUN || (exchange->has_length && exchange->owed_bytes))
        return http_abort(exchange);
    outgoing_end(&exchange->reply);
    exchange->stage = REPLY_OVER;
    stream_wake(exchange->reply.stream);
}

void http_reply(struct http_exchange *exchange, int status, const struct http_header *headers,
                struct bytes body) {
    if (exchange->stage != REPLY_AWAITED) return http_abort(exchange);
    begin(exchange, status, headers, &body);
    http_write(exchange, body);
    http_end(exchange);
}

static void wake_client(void *stream) {
    stream_wake(stream);
}

void http_switch(struct http_exchange *exchange, const struct http_header *headers, struct stream *stream) {
    if (exchange->stage != REPLY_AWAITED || !http_upgrade(exchange)) {
        stream_close(&stream);
        return http_abort(exchange);
    }
    write_head(&exchange->reply, 101, headers);
    outgoing_text(&exchange->reply, "Connection: Upgrade\r\n\r\n");
    exchange->stage = REPLY_OVER;
    exchange->counterpart = stream;
    stream_hand_over(stream, wake_client, exchange->reply.stream);
    stream_wake(exchange->reply.stream);
}

size_t http_backlog(const struct http_exchange *exchange) {
    return stream_backlog(exchange->reply.stream);
}

void reply_refuse(struct http_exchange *exchange, int status, const struct error *why) {
    if (exchange->stage == REPLY_OVER) return;
    json_auto_t *object = json_pack("{s:i, s:s++}", "code", status, "message", why->message,
                                    *why->remedy ? "; " : "", why->remedy);
    AUTO_FREE char *text = json_dumps(object, JSON_COMPACT);
    exchange->keeps_alive = false;
    http_reply(
        exchange, status,
        HTTP_HEADERS({"Content-Type", "application/json"}, {"Retry-After", status == 503 ? "1" : NULL}),
        (struct bytes){(const uint8_t *)text, text ? strlen(text) : 0});
}

void reply_send(struct http_exchange *exchange) {
    outgoing_send(&exchange->reply);
    if (exchange->stage != REPLY_BEGUN || !exchange->owes_drain || http_backlog(exchange)) return;
    exchange->owes_drain = false;
    if (exchange->events && exchange->events->on_drain) exchange->events->on_drain(exchange->data);
}
