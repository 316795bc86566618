/* An exchange as its connection sees it. request.c has the half that is read, and reply.c the other. */
#pragma once

#include "host/http/incoming.h"
#include "host/http/outgoing.h"

/* How much of a body that nobody wants is read, to keep the connection for another request. */
#define MAX_DISCARDED_BYTES MIB

struct http_exchange {
    struct incoming *request; /* borrowed, like the peer and the reply's stream */
    const char *peer;
    bool came_plainly; /* to the server that passed it on */
    const struct http_events *events;
    void *data;

    const char *path, *verbatim_query;
    struct http_header *query;
    struct gunzip *gunzip; /* or NULL */
    struct bytes inflated;
    bool awaits_continue, is_body_held, has_body_ended;

    struct outgoing reply;
    enum { REPLY_AWAITED, REPLY_BEGUN, REPLY_OVER } stage;
    struct stream *counterpart; /* after a switch of protocols */
    bool is_cut;                /* that is to end too */
    bool keeps_alive, is_bodiless, owes_drain;
    bool has_length;
    uint64_t owed_bytes; /* if it has a length */
};

/* Makes sense of the head. Returns 0, or the status with which to refuse it. */
int request_examine(struct http_exchange *exchange, const struct http_server_options *options,
                    struct error *err);
/* Offers the next piece of the body, if it is wanted. */
int request_deliver(struct http_exchange *exchange, struct error *err);
/* Whether more of the body is wanted now. */
bool request_wants_body(const struct http_exchange *exchange);
/* Whether the body is wanted, and all that has arrived of it has been taken. */
bool request_is_starved(const struct http_exchange *exchange);
/* Tells a client that waits to be asked for the body to send it, if it is wanted. */
void request_invite_body(struct http_exchange *exchange);
void request_free(struct http_exchange *exchange);

/* Answers with an error of the server's own, or cuts short a reply that has begun, and then closes. */
void reply_refuse(struct http_exchange *exchange, int status, const struct error *why);
/* Sends what it can, and says so if that was all. */
void reply_send(struct http_exchange *exchange);
