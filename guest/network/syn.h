/* Holds back the first packet of each outbound connection, so that a program's connect() succeeds or fails as
 * the host's does. The listener ignores that packet, a tap gets a copy, and the copy is played back or
 * answered. */
#pragma once

#include "protocol/base/buffer.h"
#include <netinet/tcp.h>
#include <stdbool.h>

/* What tells one outbound connection from another. It has no padding, and can be compared whole. */
struct path {
    uint8_t address[16]; /* of the far end; IPv4 takes the first four bytes */
    uint16_t family;
    uint16_t port, own_port; /* in network order */
};

struct syn {
    struct path path;
    union {
        struct tcphdr tcp;
        uint8_t with_options[60];
    };
};

/* Both return a non-blocking socket, or -1. */
int syn_open_listener(int family);
int syn_open_tap(int family);

/* Returns false once the tap is empty. */
bool syn_read(int tap, int family, struct syn *syn);
void syn_admit(int tap, const struct syn *syn);
void syn_refuse(int tap, const struct syn *syn);
/* The next connection that was admitted, or -1. */
int syn_accept(int listener, struct path *path);

static inline struct bytes path_address(const struct path *path) {
    return (struct bytes){path->address, path->family == AF_INET ? 4 : 16};
}
