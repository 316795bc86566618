/* The connections of a server, each of which carries one exchange after another. */
#pragma once

#include "host/http/address.h"
#include "host/http/server.h"
#include "protocol/base/list.h"
#include <openssl/types.h>

struct connections {
    uv_loop_t *loop;
    struct http_server_options options; /* without its strings */
    SSL_CTX *tls;                       /* or NULL */
    bool is_closing;
    struct list all;
    struct list spare; /* those with no whole request to answer, the longest unused first */
    size_t served_count, surplus_count;
};

/* Takes the descriptor. If there is no room, its request is told 503. */
void connections_add(struct connections *connections, int fd, const struct address *peer);
/* Closes a spare connection, if there is one. */
bool connections_make_room(struct connections *connections);
void connections_close_all(struct connections *connections);
