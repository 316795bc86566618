/* Makes the socket that a server listens on. */
#pragma once

#include "host/http/address.h"
#include "protocol/base/error.h"

struct listener {
    int fd;
    bool is_on_loopback;
    struct address nearby; /* by which a client on this machine reaches it */
};

/* `text` is HOST:PORT or [V6]:PORT. Blocks while a name is looked up. */
int listener_open(struct listener *listener, const char *text, struct error *err);
