/* A call: one request, from its head to the end of all that it set going, which may be after its client has
 * left. Once it has been answered or its client has gone, further answers do nothing. */
#pragma once

#include "host/api/route.h"
#include "host/cluster/identity.h"
#include "host/http/server.h"
#include "host/service/order.h"

#define MAX_SEGMENTS 2
#define FRAME_HEAD_BYTES 5
/* Whoever writes a reply in pieces waits for on_drain past this. */
#define FULL_REPLY_BYTES (512 * KIB)

enum frame_flags { FRAME_IS_COMPRESSED = 1, FRAME_IS_LAST = 2 };

/* Any may be NULL. With neither of the first two, the body is left unread. */
struct call_events {
    size_t (*on_body)(struct call *call, struct bytes bytes); /* as in http_events */
    void (*on_body_end)(struct call *call);
    void (*on_drain)(struct call *call);
    void (*on_close)(struct call *call); /* it has been answered, or its client has left */
    void (*on_free)(struct call *call);
};

typedef void call_step(struct call *call);

#define NODE_HEADER "Kiln-Node"
#define COPY_NAME_BYTES 32

/* Its way through a cluster. All is zero on a server that is on its own. */
struct routing {
    json_t *note;      /* see cluster/relay.h */
    call_step *serve;  /* if it is to be served here */
    bool is_from_node; /* and not a client's, which a node has passed on */
    char *silent;      /* the nodes that its list lacks */

    /* Of a new sandbox. */
    char site[NODE_NAME_BYTES + 1];
    char image[COPY_NAME_BYTES + 1]; /* on the shelf of copies, in place of its template */
    char ticket[TICKET_BYTES + 1];   /* that has gone along with this try */
    size_t volume, tries;
    struct inquiry *inquiry;
};

struct call {
    struct api *api;
    struct service *service;
    struct http_exchange *exchange; /* NULL from on_close on */
    const struct route *route;
    enum dialect dialect;
    char *segments[MAX_SEGMENTS]; /* decoded, for the stars of the route's path */
    struct api_key caller;        /* without a key its name says how it got in */
    struct tenant *tenant;        /* held */
    char *user;                   /* in the guest; NULL for the image's */
    json_t *body;
    struct buffer buffer; /* of the body while that is read, and then the handler's */
    size_t body_bytes;    /* its share of the api's */

    const struct call_events *events;
    void *state;     /* the handler's */
    call_step *next; /* once what it waits for has come */

    struct order order;
    call_step *on_ordered;
    struct errand *errand;
    struct fetch *onward;
    struct routing routing;
    struct receipt *receipt; /* which waits for its outcome */
    struct list in_receipt;

    size_t holds;
    bool has_begun, is_answered;
    bool is_for_port; /* it is counted in port_connections */
    struct alarm *heartbeat, *deadline;
    uint64_t heartbeat_ms;
    const char *heartbeat_text;
};

/* Returns NULL, having answered, when out of memory. The exchange holds it. */
struct call *call_open(struct api *api, struct http_exchange *exchange);
struct call *call_hold(struct call *call);
void call_release(struct call *call);
bool call_is_open(const struct call *call);
/* A parameter of its URL; NULL if that is missing or empty. */
const char *call_query(const struct call *call, const char *name);

/* `events` is borrowed. */
void call_watch(struct call *call, const struct call_events *events);
/* The same, and gives it a zeroed state whose first member points to the call. Returns NULL, having answered,
 * when out of memory. */
void *call_attach(struct call *call, const struct call_events *events, size_t state_bytes);
void call_resume_body(struct call *call);

/* ---- Orders ---- */

/* Returns the call's order, for the service. Its failure answers the call, and otherwise `then` follows, even
 * if the client has left. That withdraws it only while it waits for room. */
struct order *call_order(struct call *call, call_step *then);
/* Goes on once the tenant is running. */
void call_wake(struct call *call, call_step *then);

/* ---- Whole replies. JSON values are taken over, and NULL is taken for a lack of memory. ---- */

void call_reply(struct call *call, int status, json_t *body);
void call_reply_with(struct call *call, int status, const struct http_header *headers, json_t *body);
/* With no more than that it is done, in the call's dialect. */
void call_confirm(struct call *call);
/* By what a call of the library has returned. */
void call_conclude(struct call *call, int status, const kiln_error *cause);
void call_reply_bytes(struct call *call, int status, const struct http_header *headers, struct bytes body);
/* Also ends a reply that has begun. */
void call_fail(struct call *call, const struct error *failure);
PRINTF_LIKE(3) void call_refuse(struct call *call, int code, const char *format, ...);

/* ---- Streams of messages, as LINES or FRAMES ---- */

void call_send(struct call *call, json_t *message);
/* A message with these bytes in base64 between two pieces of JSON. */
void call_send_bytes(struct call *call, const char *before, struct bytes bytes, const char *after);
/* Sends this message whenever the stream has been silent for a while. */
void call_keep_alive(struct call *call, const char *message);
/* The time that the client gives it; 0 for no limit. */
uint64_t call_timeout_ms(const struct call *call);
/* Ends the stream when that is up. */
void call_keep_timeout(struct call *call);
void call_end(struct call *call);
/* Breaks the connection. */
void call_abort(struct call *call);
size_t call_unsent_bytes(const struct call *call);

/* ---- Streams of bytes, which call_end ends too ---- */

void call_begin(struct call *call, const struct http_header *headers);
void call_add_bytes(struct call *call, struct bytes bytes);
/* As http_switch, for a call that is open. */
void call_switch(struct call *call, const struct http_header *headers, struct stream *stream);

struct bytes bytes_of_text(const char *text);
