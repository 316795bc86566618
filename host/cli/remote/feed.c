/* A request carries input for as long as that keeps coming, and ends at the first lull, since a server drops
 * a body that stalls. The next one waits for its reply, which keeps the order. */
#include "host/cli/remote/feed.h"

#define FULL_BYTES (256 * KIB)
#define LULL_MS 200

static void advance(struct feed *feed);

static void on_call_change(void *data) {
    struct feed *feed = data;
    if (!feed->call.fetch) {
        feed->failure = feed->call.failure;
        feed->state = FEED_IDLE;
    }
    advance(feed);
    feed->on_room();
}

static void end_request(struct feed *feed) {
    feed->state = FEED_CONFIRMING;
    call_end_body(&feed->call);
}

static void on_lull(uv_timer_t *lull) {
    struct feed *feed = lull->data;
    if (feed->state == FEED_STREAMING) end_request(feed);
}

static void begin_request(struct feed *feed) {
    const struct request request = {
        "POST",
        JOB "/input",
        {feed->sandbox, feed->job},
        {{"close", feed->must_close ? "true" : NULL}},
        {{"Content-Type", "application/octet-stream"}},
        .streams_body = true,
    };
    if (call_start(&feed->call, &request, &feed->failure) < 0) return;
    feed->call.on_change = on_call_change;
    feed->call.data = feed;
    feed->state = FEED_STREAMING;
}

static void advance(struct feed *feed) {
    if (feed->failure.code) {
        buffer_free(&feed->queued);
        return;
    }
    bool is_last = feed->state == FEED_IDLE && feed->must_close;
    if (feed->state == FEED_IDLE && (feed->queued.len > 0 || is_last)) begin_request(feed);
    if (feed->state != FEED_STREAMING) return;

    call_write(&feed->call, buffer_bytes(&feed->queued));
    buffer_consume(&feed->queued, feed->queued.len);
    if (feed->must_close)
        end_request(feed);
    else
        uv_timer_start(&feed->lull, on_lull, LULL_MS, 0);
    if (is_last) feed->must_close = false;
}

void feed_open(struct feed *feed, const char *sandbox, const char *job, void (*on_room)(void)) {
    *feed = (struct feed){.sandbox = sandbox, .job = job, .on_room = on_room};
    uv_timer_init(uv_default_loop(), &feed->lull);
    feed->lull.data = feed;
}

bool feed_is_full(const struct feed *feed) {
    return feed->queued.len + call_backlog(&feed->call) >= FULL_BYTES;
}

void feed_write(struct feed *feed, struct bytes input) {
    if (buffer_append(&feed->queued, input.data, input.len) < 0) feed->failure = NO_MEMORY;
    advance(feed);
}

void feed_close_input(struct feed *feed) {
    feed->must_close = true;
    advance(feed);
}

bool feed_is_drained(const struct feed *feed) {
    return feed->state == FEED_IDLE;
}
