/* The server: E2B's routes and kiln's own, on one port. */
#pragma once

#include "host/api/cluster/options.h"
#include "host/http/server.h"
#include "host/service/terms.h"
#include <kiln.h>

struct api;

/* All that this points to must outlive the server. */
struct api_options {
    struct terms terms;
    struct http_server_options http; /* without its callback */
    uint64_t max_body_bytes;         /* of a request that is not a file */
    const char *domain;              /* under which "<port>-<id>" names a sandbox's port; in lower case */
    const char *backend;             /* the full name of the terms' */
    struct node_options node;

    void (*on_serving)(void *data, const char *url);
    void (*on_note)(void *data, const char *line); /* for the operator */
    void *data;
};

/* Blocks, to take the port, to build missing images with progress on `progress_fd`, and to read the home's
 * state. Sandboxes that an earlier server left are then adopted on the loop, and on_serving follows. Only one
 * server may have a home, which the caller sees to. */
int api_open(uv_loop_t *loop, kiln_broker *broker, const struct api_options *options, int progress_fd,
             struct api **opened, struct error *err);
/* Stops serving, and leaves the sandboxes running for the next server. After this, and after a failure to
 * open, run the loop to its end before closing the broker. */
void api_close(struct api *api);
