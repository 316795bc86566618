/* Resolves names on the loop, with c-ares. A name is asked exactly as given, with no search domain. Its
 * answer is kept for a few seconds, since a connection follows each lookup. */
#pragma once

#include "host/egress/ip.h"
#include "protocol/base/error.h"
#include "protocol/base/list.h"
#include <uv.h>

#define MAX_ADDRESSES 8

struct addresses {
    struct ip each[MAX_ADDRESSES]; /* IPv4 first, which more hosts can reach */
    size_t count;
};

/* Embedded in whoever asks, who cancels it with list_remove. */
struct query {
    struct list node;
    /* Runs on a later turn. `error` is NULL if there are addresses, and has ENOENT for no such name. */
    void (*on_answer)(struct query *query, const struct addresses *addresses, const struct error *error);
};

struct resolver;

/* Fails unless it is "ADDRESS[:PORT]". */
int resolver_check_server(const char *server, struct error *err);
/* `server` is NULL for the host's. */
int resolver_open(uv_loop_t *loop, const char *server, struct resolver **out, struct error *err);
int resolver_ask(struct resolver *resolver, const char *name, struct query *query, struct error *err);
/* Takes the owner's pointer. Cancel all queries first, and do not call this from an answer. */
void resolver_close(struct resolver **owned);
