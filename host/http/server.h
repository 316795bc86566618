/* An HTTP/1.1 server on a libuv loop, with or without TLS.
 *
 * An exchange is one request and its reply. It is announced when the request's head has arrived, and is valid
 * until its on_close returns. Callbacks never run from inside an http_ call. Once the client has gone or the
 * reply has ended, calls on the exchange do nothing. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <openssl/types.h>
#include <stdbool.h>
#include <uv.h>

struct http_server;
struct http_exchange;
struct stream;

struct http_header {
    const char *name, *value;
};

/* A list of headers ends with a zeroed one. One whose value is NULL is not sent. */
#define HTTP_HEADERS(...) ((const struct http_header[]){__VA_ARGS__, {0}})

/* The first value of a header in a list, whatever the case of its name; or NULL. */
const char *http_find_header(const struct http_header *headers, const char *name);

struct http_server_options {
    const char *address;           /* "HOST:PORT" or "[V6]:PORT"; port 0 takes a free one */
    const char *certificate, *key; /* PEM files; both or neither */
    uint64_t max_connections;      /* more are told 503 */
    uint64_t max_head_bytes;       /* more is told 431 */
    /* For a whole head to arrive, for more of a body that is being read, for a reply that has ended to be
     * taken, and between requests. Nothing limits a reply that is still being written. */
    uint64_t idle_ms;
    /* Picks, by its head, a request that is to be passed on as it came: its query is not decoded, and its
     * body is not inflated. May be NULL. */
    bool (*is_verbatim)(const struct http_exchange *exchange, void *data);
    void (*on_request)(struct http_exchange *exchange, void *data);
    void *data;
    SSL_CTX *tls; /* in place of the certificate and its key; may be NULL */
};

/* Binds and listens. Connections wait until the server is started. */
int http_server_open(uv_loop_t *loop, const struct http_server_options *options, struct http_server **server,
                     struct error *err);
void http_server_start(struct http_server *server);
/* Where a client on this machine reaches it, such as "http://127.0.0.1:5456". */
const char *http_server_url(const struct http_server *server);
bool http_server_is_on_loopback(const struct http_server *server);
/* Sends what it can of the replies without waiting, closes all exchanges, and frees itself. Run the loop to
 * let that finish. */
void http_server_close(struct http_server *server);

/* ---- The request. Its strings live as long as the exchange. ---- */

const char *http_method(const struct http_exchange *exchange);
/* Without the query, and still percent-encoded. */
const char *http_path(const struct http_exchange *exchange);
/* The first value of a query parameter, decoded; or NULL. */
const char *http_query(const struct http_exchange *exchange, const char *name);
/* All of them, in order. */
const struct http_header *http_queries(const struct http_exchange *exchange);
/* Of a verbatim request, what follows the question mark; or NULL. */
const char *http_verbatim_query(const struct http_exchange *exchange);
/* The first value of a header, whatever the case of its name; or NULL. */
const char *http_header(const struct http_exchange *exchange, const char *name);
const struct http_header *http_headers(const struct http_exchange *exchange);
/* The client's address, without its port. */
const char *http_peer(const struct http_exchange *exchange);
bool http_is_encrypted(const struct http_exchange *exchange);
/* For a request that a trusted server has passed on: sets what those two say. `peer` is borrowed. */
void http_set_origin(struct http_exchange *exchange, const char *peer, bool is_encrypted);
/* Whether on_body is given other bytes than were sent. */
bool http_inflates(const struct http_exchange *exchange);
/* The protocols to which the client offers to switch; or NULL, as always for a request with a body. */
const char *http_upgrade(const struct http_exchange *exchange);

/* Any of these may be NULL. With neither on_body nor on_body_end, the body waits for another http_watch; with
 * only the latter, it is discarded. */
struct http_events {
    /* Offers the body's next bytes, unchunked and inflated, and returns how many were taken. After taking
     * fewer, call http_resume_body to be offered the rest. */
    size_t (*on_body)(void *data, struct bytes bytes);
    void (*on_body_end)(void *data); /* also when there is no body */
    void (*on_drain)(void *data);    /* all that was written has been sent */
    /* Runs exactly once: when the reply has ended, when the client has left, or when the server has itself
     * refused a bad or stalled body. A leaving is noticed at once, unless the sockets are full of a body that
     * is held back. */
    void (*on_close)(void *data);
};

/* Call this from on_request, unless the reply is sent there. `events` is borrowed. */
void http_watch(struct http_exchange *exchange, const struct http_events *events, void *data);
void http_resume_body(struct http_exchange *exchange);

/* ---- The reply. It may begin, and end, before the request's body has been read. `headers` may be NULL.
 * Bytes are copied, and whatever is written in one turn of the loop goes out together. ---- */

/* A whole reply. */
void http_reply(struct http_exchange *exchange, int status, const struct http_header *headers,
                struct bytes body);

/* A reply in pieces: chunked, unless the headers have a Content-Length. */
void http_begin(struct http_exchange *exchange, int status, const struct http_header *headers);
void http_write(struct http_exchange *exchange, struct bytes bytes);
void http_end(struct http_exchange *exchange);
/* Sends what was written, and then drops the connection, so that the client sees the reply cut short. It also
 * ends one that has switched protocols. */
void http_abort(struct http_exchange *exchange);
/* How much has been written and not yet sent. The writer must bound this. */
size_t http_backlog(const struct http_exchange *exchange);

/* Accepts an offer to upgrade, with 101 and these headers, and takes the stream. The client and the stream's
 * peer then exchange bytes, and on_close follows when both have finished, or when one has and all has been
 * silent for ten times idle_ms. */
void http_switch(struct http_exchange *exchange, const struct http_header *headers, struct stream *stream);
