/* Dials a tunnel to a guest. A few are dialled at a time, and only while the link is up; the others wait. */
#pragma once

#include "host/broker/network/state.h"

struct summons {
    /* The owner sets the stream of the guest's connect or else the port, and the callback. That runs once, on
     * a later turn, with the tunnel or with -1 and the error, and may free the summons. */
    uint64_t stream;
    uint16_t port;
    void (*on_done)(struct summons *summons, int fd, const struct error *error);

    struct network *network; /* NULL unless it is under way */
    struct list node;        /* among the waiting or the dialled */
    struct watch *watch;
    struct alarm *deadline;
    struct buffer in;
    bool has_asked, awaits_line;
};

int summons_start(struct summons *summons, struct network *network, struct error *err);
/* Does nothing unless it is under way. */
void summons_cancel(struct summons *summons);
/* Dials those whose turn it is. In a sandbox that is paused or ending, all fail. */
void summons_serve_all(struct network *network);
