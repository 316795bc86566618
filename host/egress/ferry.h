/* Moves bytes both ways between a guest's tunnel and another socket, with a bounded buffer for each way.
 *
 * Each direction ends by a shutdown. A tunnel that closes before both have ended stands for a reset, and a
 * reset of the other socket is passed on in that way. */
#pragma once

#include "host/egress/screen.h"
#include "host/loop/handles.h"

/* Counts the bytes of several ferries against one limit. */
struct allowance {
    uint64_t used_bytes, max_bytes; /* 0 for no limit */
};

struct ferry_side {
    struct watch *watch;
    struct buffer held; /* read from this side, and not yet written to the other */
    size_t passed;      /* by the screen, of that */
    uint64_t bytes;     /* that have been written to the other */
    bool has_ended, was_reset, is_shut, is_deaf;
};

struct ferry {
    /* The owner sets these; the first two may be NULL. */
    struct screen *screen;
    struct allowance *allowance;
    bool is_between_guests; /* so the other socket is a tunnel too */
    /* `error` is NULL unless the screen or the allowance has ended it. Close the ferry in here. */
    void (*on_end)(struct ferry *ferry, const struct error *error);

    struct ferry_side guest, far;
};

/* Takes both descriptors, even on failure. Close the ferry in any case. */
int ferry_start(struct ferry *ferry, uv_loop_t *loop, int guest_fd, int far_fd, struct error *err);
/* Does at once what an event would make it do, on_end included. */
void ferry_turn(struct ferry *ferry);
/* Resets what has not ended. Frees the screen. */
void ferry_close(struct ferry *ferry);
