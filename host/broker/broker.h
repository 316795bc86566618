/* The broker: the sandboxes of one loop.
 *
 * Calls, timers and messages only change state and mark a sandbox as due. It is served once its link has been
 * read, or else on the loop's next turn. Only there do the caller's callbacks run, so none ever meets a
 * half-done change. */
#pragma once

#include "host/broker/paths.h"
#include "protocol/base/list.h"
#include "protocol/wire.h"
#include <uv.h>

struct kiln_broker {
    uv_loop_t *loop;
    uv_idle_t turn;
    struct paths paths;
    struct codec codec;
    struct buffer spare; /* of the links */
    struct list sandboxes, due, pools;
    size_t sandbox_count;
    bool has_swept, is_closing;
};

void broker_wake(kiln_broker *broker, struct list *sandbox_due);
