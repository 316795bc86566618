/* Connects a call to a port of its tenant, within the server's limit on such connections. */
#pragma once

#include "host/api/call.h"

/* The start of the call's state. */
struct dial {
    struct call *call;
    uint32_t port;
    void (*on_connected)(struct call *call, int fd); /* takes the socket; runs only while the call is open */
};

/* Counts the call against that limit until it is closed; a second time does nothing. */
int dial_reserve(struct call *call, struct error *err);
/* A failure answers the call. */
void dial_start(struct call *call);
