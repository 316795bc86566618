/* Carries input to a job on the server, in order and at the pace at which the job reads. */
#pragma once

#include "host/cli/remote/call.h"

/* Once open, it must not move, and lasts until the program exits. */
struct feed {
    const char *sandbox, *job;
    struct buffer queued;
    struct call call;
    enum { FEED_IDLE, FEED_STREAMING, FEED_CONFIRMING } state;
    bool must_close;
    uv_timer_t lull;
    struct error failure; /* after one, input is discarded */
    void (*on_room)(void);
};

/* Borrows the strings. */
void feed_open(struct feed *feed, const char *sandbox, const char *job, void (*on_room)(void));
bool feed_is_full(const struct feed *feed);
/* Always takes everything: a caller with more to come stops while the feed is full. */
void feed_write(struct feed *feed, struct bytes input);
/* Ends the job's input after what is queued. On a terminal that is a key, which can be pressed again. */
void feed_close_input(struct feed *feed);
/* Whether the server has confirmed all that was written. */
bool feed_is_drained(const struct feed *feed);
