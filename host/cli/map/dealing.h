/* A request to the server that blocks nothing, and is made again for as long as the server is full or away.
 */
#pragma once

#include "host/cli/remote/call.h"

struct dealing;

/* Of these, only on_end may close the dealing or free what holds it. The others may be NULL. */
struct dealing_events {
    /* The call's `status` and `failure` say how it ended, and the rest of its reply is still there. */
    void (*on_end)(struct dealing *dealing);
    void (*on_progress)(struct dealing *dealing); /* the reply has grown, or all that was written is sent */
    void (*on_try)(struct dealing *dealing);      /* a request has begun, and its body starts anew */
    void (*on_full)(struct dealing *dealing);     /* it was turned away, and will wait */
    void (*on_pause)(struct dealing *dealing);    /* it will be tried again, for that or any other reason */
};

/* A zeroed one is closed. Fill in the first part. What the request points to must last until it is closed,
 * and it must not move. */
struct dealing {
    const struct dealing_events *events;
    struct request request; /* its limit_ms is for each try */
    struct body body;       /* owned; is sent if the request points to it */
    struct bytes payload;   /* is sent as the request's streamed body, unless `data` is NULL */
    uint64_t patience_ms;   /* with a server that is away, or answers 503. A 429 is waited out in any case */
    bool is_repeatable;     /* even if the server may have carried it out */
    bool waits_out_503;     /* like a 429 */

    struct call call;
    /* The rest is private. */
    struct alarm *alarm;
    enum { DEALING_CLOSED, DEALING_PAUSED, DEALING_ASKING, DEALING_ANSWERED, DEALING_OVER } state;
    size_t sent_bytes;
    uint64_t failing_since_ms, last_moment_ms;
    bool was_sent;
};

/* on_end follows once, and never at once. */
int dealing_start(struct dealing *dealing, struct error *err);
/* Has it end within that time, if need be with ETIMEDOUT. */
void dealing_hurry(struct dealing *dealing, uint64_t within_ms);
/* Hangs up, with no callback. */
void dealing_close(struct dealing *dealing);

static inline bool dealing_is_open(const struct dealing *dealing) {
    return dealing->state != DEALING_CLOSED;
}

/* Whether it failed for want of a whole answer, and not by a refusal or a fault in the request. */
bool dealing_is_broken(const struct dealing *dealing);
/* The reply, parsed, or NULL. */
json_t *dealing_reply(const struct dealing *dealing);
/* Passes each line of JSON that has come whole, until `take` returns false. `*seen_bytes` starts as 0. */
void dealing_take_lines(struct dealing *dealing, size_t *seen_bytes,
                        bool (*take)(struct dealing *dealing, const json_t *line));
