/* Connects a call to a port of its tenant, within the server's limit on such connections. */
#pragma once

#include "host/api/call.h"

/* The start of the call's state. */
struct dial {
    struct call *call;
    uint32_t port;
    void (*on_connected)(struct call *call, int fd); /* takes the socket; runs only while the call is open */
    bool is_counted;
};

/* A failure answers the call. */
void dial_start(struct call *call);
/* For the call's on_close. */
void dial_end(struct call *call);
