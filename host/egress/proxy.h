/* The upstream proxy: its URL, and the client's half of HTTP's CONNECT and of SOCKS5, with no I/O. */
#pragma once

#include "host/egress/endpoint.h"

struct proxy {
    enum { PROXY_NONE, PROXY_HTTP, PROXY_SOCKS5 } kind;
    char host[HOST_NAME_MAX_LEN + 1];
    uint16_t port;
    char user[256], password[256];
};

/* Its errors never repeat the URL, which may hold a password. */
int proxy_parse(struct proxy *proxy, const char *url, struct error *err);

struct handshake {
    /* The owner sets these. */
    struct proxy proxy;
    char host[HOST_NAME_MAX_LEN + 1];
    uint16_t port;

    enum { AWAITS_HEAD, AWAITS_METHOD, AWAITS_LOGIN, AWAITS_REPLY } step;
    struct buffer in, out;
};

/* Both may add to `out`, and return how many more bytes to add to `in`: never any of the server's own, and 0
 * once the way is open. */
int handshake_begin(struct handshake *handshake, struct error *err);
int handshake_advance(struct handshake *handshake, struct error *err);
void handshake_free(struct handshake *handshake);
