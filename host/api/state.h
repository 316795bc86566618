/* What all of a server's calls share. */
#pragma once

#include "host/api/api.h"
#include "host/api/mcp/sessions.h"
#include "host/api/receipts.h"
#include "host/service/service.h"
#include "host/service/volumes/porters.h"

struct api {
    struct api_options options;
    struct http_server *server;
    struct service service;
    struct receipts receipts;
    struct mcp mcp;
    struct porters porters;
    struct timetable *timetable; /* the schedules in its own database; NULL if they cannot be read */
    struct node *node;           /* NULL for a server that is on its own */
    uint64_t body_bytes;         /* that all calls hold */
    uint64_t port_connections;   /* to sandboxes' ports, open or on their way */
    uint64_t volume_chores;      /* that wait for a thread, or have one */
};

/* Tells the options' on_serving. */
void api_announce(struct api *api);
/* Among its own, and the cluster's if it leads. Returns NULL on failure. */
struct schedule *api_find_schedule(const struct api *api, const char *owner, const char *name,
                                   struct error *err);
