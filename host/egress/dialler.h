/* Connects to a server: to each of its addresses in turn, or through the proxy. */
#pragma once

#include "host/egress/proxy.h"
#include "host/egress/resolver.h"

struct dialler;

struct dial_order {
    struct addresses addresses; /* which the policy has passed */
    uint16_t port;
    /* To go through one: the proxy, the host to ask it for, and what resolves the proxy's own name. */
    const struct proxy *proxy;
    const char *host;
    struct resolver *resolver;
    /* Runs once, on a later turn: with the socket and its address (NULL for a proxy), or with -1 and the
     * error. It may close the dialler. */
    void (*on_done)(void *data, int fd, const struct ip *ip, const struct error *error);
    void *data;
};

int dialler_open(uv_loop_t *loop, const struct dial_order *order, struct dialler **out, struct error *err);
/* Takes the owner's pointer, and does nothing if that is NULL. */
void dialler_close(struct dialler **owned);
