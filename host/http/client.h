/* An HTTP/1.1 client on a libuv loop: one request on one connection, with both bodies streamed. Callbacks
 * never run from inside a fetch_ call, and any may be NULL. */
#pragma once

#include "host/http/server.h"

struct fetch;

struct fetch_options {
    const char *method, *url;          /* http or https */
    const char *authority;             /* a PEM file of certificates to trust beside the system's; or NULL */
    const struct http_header *headers; /* may be NULL */
    struct bytes body;
    /* In place of `body`: fetch_write, and then fetch_end_body. It is chunked, unless the headers have a
     * Content-Length. */
    bool streams_body;

    void (*on_head)(void *data, int status, const struct http_header *headers);
    /* Returns how many bytes were taken. After taking fewer, call fetch_resume to be offered the rest. */
    size_t (*on_body)(void *data, struct bytes bytes);
    void (*on_drain)(void *data); /* all that was written has been sent */
    /* Runs exactly once, unless it was cancelled, and the fetch is then freed. `failure` is NULL if the whole
     * reply has arrived, whatever its status. ECONNREFUSED means that nobody listens there. */
    void (*on_done)(void *data, const struct error *failure);
    /* Without this, a switch of protocols is a failure. With it, this runs in place of on_head and on_done,
     * and the stream is yours. Its input may hold the first bytes of the new protocol. */
    void (*on_switch)(void *data, const struct http_header *headers, struct stream *stream);
    void *data;
    /* In place of `authority`, for a server nearby: one that takes seconds to connect to is given up. */
    SSL_CTX *tls;
};

/* Copies the options. */
int fetch_start(uv_loop_t *loop, const struct fetch_options *options, struct fetch **fetch,
                struct error *err);
/* The same on a socket that is connected to the URL's host, which it takes even on failure. */
int fetch_start_over(uv_loop_t *loop, int fd, const struct fetch_options *options, struct fetch **fetch,
                     struct error *err);
/* The same on any connected socket, without TLS. `url` is then only the path and the query,
 * and `peer` is what errors call the other end. */
int fetch_start_on(uv_loop_t *loop, int fd, const char *peer, const struct fetch_options *options,
                   struct fetch **fetch, struct error *err);
void fetch_write(struct fetch *fetch, struct bytes bytes);
void fetch_end_body(struct fetch *fetch);
/* How much has been written and not yet sent. The writer must bound this. */
size_t fetch_backlog(const struct fetch *fetch);
void fetch_resume(struct fetch *fetch);
/* Drops the connection and frees the fetch. No callback follows. */
void fetch_cancel(struct fetch *fetch);
