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
    struct timetable *timetable; /* NULL while another node has it */
    uint64_t body_bytes;         /* that all calls hold */
    uint64_t port_connections;   /* to sandboxes' ports, open or on their way */
    uint64_t volume_chores;      /* that wait for a thread, or have one */
};
