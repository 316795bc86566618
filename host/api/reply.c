/* A call's replies, in each dialect. */
#include "host/api/call.h"
#include "host/api/receipts.h"
#include "host/api/verdict.h"
#include "host/http/encoding.h"
#include "host/service/budgets/ledger.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <endian.h>
#include <inttypes.h>
#include <string.h>

#define HEARTBEAT_S 30ULL
#define RETRY_AFTER_S 2

struct bytes bytes_of_text(const char *text) {
    return (struct bytes){(const uint8_t *)text, strlen(text)};
}

static char *text_of(json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT);
    json_decref(value);
    return text;
}

static void count_reply(struct call *call, int status) {
    if (call_is_open(call) && !call->has_begun && status >= 0 && status < STATUS_COUNT)
        call->service->counters.replies[status]++;
}

/* ---- Whole replies ---- */

void call_reply_bytes(struct call *call, int status, const struct http_header *headers, struct bytes body) {
    count_reply(call, status);
    if (call_is_open(call)) http_reply(call->exchange, status, headers, body);
    call->is_answered = true;
}

/* `headers` has at most two. */
void call_reply_with(struct call *call, int status, const struct http_header *headers, json_t *body) {
    struct http_header all[5] = {{"Content-Type", "application/json"},
                                 {"Kiln-Unreachable", call->routing.silent}};
    for (size_t i = 0; headers && headers[i].name && i < 2; i++) all[i + 2] = headers[i];
    receipt_settle(call, body ? status : 0, body);
    AUTO_FREE char *text = text_of(body);
    call_reply_bytes(call, text ? status : 500, all,
                     bytes_of_text(OR_DEFAULT(text, "{\"code\":500,\"message\":\"out of memory\"}")));
}

void call_reply(struct call *call, int status, json_t *body) {
    call_reply_with(call, status, NULL, body);
}

void call_confirm(struct call *call) {
    if (call->dialect == PLAIN) {
        receipt_settle(call, 204, NULL);
        call_reply_bytes(call, 204, NULL, (struct bytes){0});
    } else if (call->dialect == UNARY) {
        call_reply(call, 200, json_object());
    } else {
        call_send(call, json_object());
        call_end(call);
    }
}

/* ---- Streams ---- */

void call_begin(struct call *call, const struct http_header *headers) {
    count_reply(call, 200);
    if (call_is_open(call) && !call->has_begun) http_begin(call->exchange, 200, headers);
    call->has_begun = true;
}

void call_add_bytes(struct call *call, struct bytes bytes) {
    if (call_is_open(call) && bytes.len) http_write(call->exchange, bytes);
}

void call_switch(struct call *call, const struct http_header *headers, struct stream *stream) {
    count_reply(call, 101);
    http_switch(call->exchange, headers, stream);
    call->is_answered = true;
}

size_t call_unsent_bytes(const struct call *call) {
    return call->exchange ? http_backlog(call->exchange) : 0;
}

static void write_message(struct call *call, uint8_t flags, struct bytes message) {
    bool has_frames = call->dialect == FRAMES;
    uint8_t head[FRAME_HEAD_BYTES] = {flags};
    memcpy(head + 1, &(uint32_t){htobe32((uint32_t)message.len)}, sizeof(uint32_t));
    call_begin(call, HTTP_HEADERS(
                         {"Content-Type", has_frames ? "application/connect+json" : "application/x-ndjson"}));
    if (has_frames) call_add_bytes(call, (struct bytes){head, sizeof head});
    call_add_bytes(call, message);
    if (!has_frames) call_add_bytes(call, bytes_of_text("\n"));
    if (call->heartbeat) alarm_set(call->heartbeat, call->heartbeat_ms);
}

void call_abort(struct call *call) {
    if (call_is_open(call)) http_abort(call->exchange);
    call->is_answered = true;
}

static void send_flagged(struct call *call, uint8_t flags, json_t *message) {
    AUTO_FREE char *text = text_of(message);
    if (text)
        write_message(call, flags, bytes_of_text(text));
    else
        call_abort(call);
}

void call_send(struct call *call, json_t *message) {
    send_flagged(call, 0, message);
}

void call_send_bytes(struct call *call, const char *before, struct bytes bytes, const char *after) {
    AUTO(buffer_free) struct buffer message = {0};
    if (buffer_append(&message, before, strlen(before)) < 0 || base64_encode(&message, bytes) < 0 ||
        buffer_append(&message, after, strlen(after)) < 0)
        call_abort(call);
    else
        write_message(call, 0, buffer_bytes(&message));
}

static void end_stream(struct call *call) {
    if (call_is_open(call)) http_end(call->exchange);
    call->is_answered = true;
}

void call_end(struct call *call) {
    if (call->dialect == FRAMES) write_message(call, FRAME_IS_LAST, bytes_of_text("{}"));
    end_stream(call);
}

static uint64_t number_in_header(const struct call *call, const char *name) {
    const char *text = call->exchange ? http_header(call->exchange, name) : NULL;
    long long number = text ? strtoll(text, NULL, 10) : 0;
    return (uint64_t)MIN(MAX(number, 0), 1LL << 40);
}

static void on_heartbeat(void *data) {
    struct call *call = data;
    if (call_unsent_bytes(call) == 0) write_message(call, 0, bytes_of_text(call->heartbeat_text));
    alarm_set(call->heartbeat, call->heartbeat_ms);
}

void call_keep_alive(struct call *call, const char *message) {
    if (!call_is_open(call) || call->heartbeat) return;
    call->heartbeat_text = message;
    call->heartbeat_ms = 1000 * OR_DEFAULT(number_in_header(call, "Keepalive-Ping-Interval"), HEARTBEAT_S);
    call->heartbeat = alarm_open(call->service->loop, on_heartbeat, call);
    if (call->heartbeat) alarm_set(call->heartbeat, call->heartbeat_ms);
}

uint64_t call_timeout_ms(const struct call *call) {
    return number_in_header(call, "Connect-Timeout-Ms");
}

static void on_deadline(void *data) {
    call_refuse(data, ETIMEDOUT, "the stream has reached its timeout of %g s",
                (double)call_timeout_ms(data) / 1000);
}

void call_keep_timeout(struct call *call) {
    if (!call_timeout_ms(call)) return;
    call->deadline = alarm_open(call->service->loop, on_deadline, call);
    if (call->deadline) alarm_set(call->deadline, call_timeout_ms(call));
}

/* ---- Failures ---- */

static void reply_with_failure(struct call *call, struct verdict verdict, bool is_over_budget,
                               json_t *words) {
    bool is_passing = verdict.status == 429 || verdict.status == 503;
    char wait_s[24];
    snprintf(wait_s, sizeof wait_s, "%" PRId64,
             is_over_budget ? (ledger_reset_ms() - time_now_ms()) / 1000 + 1 : RETRY_AFTER_S);
    json_t *code = call->dialect >= UNARY ? json_string(verdict.name) : json_integer(verdict.status);
    call_reply_with(call, verdict.status,
                    HTTP_HEADERS({"Retry-After", is_passing ? wait_s : NULL},
                                 {"Should-Retry", is_passing && !is_over_budget ? NULL : "false"}),
                    json_pack("{so so}", "code", code, "message", words));
}

void call_fail(struct call *call, const struct error *failure) {
    struct verdict verdict = verdict_on(failure->code, call->route && call->route->access >= FOR_TOKEN);
    json_t *words = value_of_failure(failure);
    if (call->dialect == FRAMES && failure->code != EUNAUTHORIZED) {
        send_flagged(call, FRAME_IS_LAST,
                     json_pack("{s{ss so}}", "error", "code", verdict.name, "message", words));
        end_stream(call);
    } else if (!call->has_begun) {
        reply_with_failure(call, verdict, failure->code == EOVER_BUDGET, words);
    } else if (call->dialect == LINES) {
        call_send(call, json_pack("{ss so}", "type", "error", "message", words));
        end_stream(call);
    } else {
        json_decref(words);
        call_abort(call);
    }
}

void call_refuse(struct call *call, int code, const char *format, ...) {
    struct error failure = {.code = code};
    va_list args;
    va_start(args, format);
    vsnprintf(failure.message, sizeof failure.message, format, args);
    va_end(args);
    call_fail(call, &failure);
}

void call_conclude(struct call *call, int status, const kiln_error *cause) {
    struct error failure;
    if (status == 0) {
        call_confirm(call);
        return;
    }
    error_import(&failure, cause);
    call_fail(call, &failure);
}
