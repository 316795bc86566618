/* The call's callbacks only set the alarm. That does the rest, so nothing is closed from inside itself. */
#include "host/cli/map/dealing.h"

#include "host/loop/handles.h"
#include "protocol/base/io.h"
#include <string.h>

#define AWAY_PAUSE_MS 500
#define LEAST_PAUSE_MS 250
#define MOST_PAUSE_MS 30000 /* a budget may be raised long before its reset */
#define PIECE_BYTES (256 * KIB)

/* Rings after that time, or at the last moment if that is sooner. */
static void ring_within(struct dealing *dealing, uint64_t wait_ms) {
    uint64_t now_ms = monotonic_ms(), last_ms = dealing->last_moment_ms;
    if (last_ms) wait_ms = MIN(wait_ms, last_ms - MIN(last_ms, now_ms));
    if (wait_ms == UINT64_MAX)
        alarm_stop(dealing->alarm);
    else
        alarm_set(dealing->alarm, wait_ms);
}

static void send_payload(struct dealing *dealing) {
    struct bytes payload = dealing->payload;
    if (!payload.data || call_backlog(&dealing->call) > 0) return;
    size_t len = MIN(payload.len - dealing->sent_bytes, PIECE_BYTES);
    call_write(&dealing->call, (struct bytes){payload.data + dealing->sent_bytes, len});
    dealing->sent_bytes += len;
    if (dealing->sent_bytes == payload.len) call_end_body(&dealing->call);
}

static void on_change(void *data) {
    struct dealing *dealing = data;
    if (!dealing->call.fetch || dealing->call.failure.code) {
        dealing->state = DEALING_ANSWERED;
        alarm_set(dealing->alarm, 0);
        return;
    }
    send_payload(dealing);
    if (dealing->events->on_progress) dealing->events->on_progress(dealing);
}

static void try(struct dealing *dealing) {
    struct call *call = &dealing->call;
    struct error err;
    dealing->was_sent = call_start(call, &dealing->request, &err) == 0;
    if (!dealing->was_sent) {
        call->failure = err;
        on_change(dealing);
        return;
    }
    call->on_change = call->on_receive = on_change;
    call->data = dealing;
    dealing->state = DEALING_ASKING;
    ring_within(dealing, OR_DEFAULT(dealing->request.limit_ms, UINT64_MAX));
    if (dealing->events->on_try) dealing->events->on_try(dealing);
    if (!dealing->payload.data) return;
    /* The head is in the backlog still, and only a write is followed by word that all has been sent. */
    dealing->sent_bytes = MIN(dealing->payload.len, PIECE_BYTES);
    call_write(call, (struct bytes){dealing->payload.data, dealing->sent_bytes});
    if (dealing->sent_bytes == dealing->payload.len) call_end_body(call);
}

bool dealing_is_broken(const struct dealing *dealing) {
    const struct call *call = &dealing->call;
    return dealing->was_sent && call->failure.code && call->status < 300;
}

static bool is_overdue(const struct dealing *dealing) {
    return dealing->last_moment_ms && monotonic_ms() >= dealing->last_moment_ms;
}

/* How long to wait before the next try; 0 if there is none. */
static uint64_t choose_pause(struct dealing *dealing) {
    const struct call *call = &dealing->call;
    uint64_t asked_ms = MIN(MAX(call->retry_after_ms, LEAST_PAUSE_MS), MOST_PAUSE_MS);
    if (!call->failure.code || is_overdue(dealing)) return 0;
    if (call->status == 429 || (call->status == 503 && dealing->waits_out_503)) {
        dealing->failing_since_ms = 0;
        if (dealing->events->on_full) dealing->events->on_full(dealing);
        return asked_ms;
    }
    bool is_away =
        dealing_is_broken(dealing) && (dealing->is_repeatable || call->failure.code == ECONNREFUSED);
    if (!is_away && call->status != 503) return 0;
    dealing->failing_since_ms = OR_DEFAULT(dealing->failing_since_ms, monotonic_ms());
    if (monotonic_ms() - dealing->failing_since_ms >= dealing->patience_ms) return 0;
    return is_away ? AWAY_PAUSE_MS : MIN(asked_ms, dealing->patience_ms);
}

static void on_alarm(void *data) {
    struct dealing *dealing = data;
    struct call *call = &dealing->call;
    if (dealing->state == DEALING_PAUSED && !is_overdue(dealing)) {
        if (call->failure.code == ECONNREFUSED) call_find_server_again();
        try(dealing);
        return;
    }
    if (dealing->state == DEALING_ASKING) {
        call_close(call);
        error_format(&call->failure, ETIMEDOUT, "the server does not answer");
    }
    uint64_t pause_ms = choose_pause(dealing);
    dealing->state = pause_ms ? DEALING_PAUSED : DEALING_OVER;
    if (pause_ms && dealing->events->on_pause) dealing->events->on_pause(dealing);
    if (pause_ms)
        ring_within(dealing, pause_ms);
    else
        dealing->events->on_end(dealing);
}

int dealing_start(struct dealing *dealing, struct error *err) {
    if (!(dealing->alarm = alarm_open(uv_default_loop(), on_alarm, dealing))) {
        dealing_close(dealing);
        return error_no_memory(err);
    }
    try(dealing);
    return 0;
}

void dealing_hurry(struct dealing *dealing, uint64_t within_ms) {
    if (!dealing_is_open(dealing) || dealing->last_moment_ms) return;
    dealing->last_moment_ms = monotonic_ms() + within_ms;
    if (dealing->state == DEALING_ASKING) ring_within(dealing, UINT64_MAX);
    if (dealing->state == DEALING_PAUSED) ring_within(dealing, AWAY_PAUSE_MS);
}

void dealing_close(struct dealing *dealing) {
    call_close(&dealing->call);
    alarm_close(&dealing->alarm);
    body_free(&dealing->body);
    *dealing = (struct dealing){0};
}

/* ---- The reply ---- */

static json_t *parse(const uint8_t *text, size_t len) {
    return json_loadb((const char *)text, len, JSON_ALLOW_NUL, NULL);
}

json_t *dealing_reply(const struct dealing *dealing) {
    struct bytes text = buffer_bytes(&dealing->call.received);
    return dealing->call.failure.code ? NULL : parse(text.data, text.len);
}

/* A function's value is one line, of many reads; so no byte is searched twice. */
void dealing_take_lines(struct dealing *dealing, size_t *seen_bytes,
                        bool (*take)(struct dealing *dealing, const json_t *line)) {
    struct buffer *received = &dealing->call.received;
    for (bool goes_on = dealing->call.status / 100 == 2; goes_on && received->len > *seen_bytes;) {
        struct bytes text = buffer_bytes(received);
        const uint8_t *end = text.data ? memchr(text.data + *seen_bytes, '\n', text.len - *seen_bytes) : NULL;
        *seen_bytes = end ? 0 : text.len;
        if (!end) return;
        json_auto_t *line = parse(text.data, (size_t)(end - text.data));
        buffer_consume(received, (size_t)(end - text.data) + 1);
        goes_on = take(dealing, line);
    }
}
