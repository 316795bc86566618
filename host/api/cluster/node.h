/* A node: a server that is one of several. This is what the files of this folder share. Each sandbox, volume,
 * snapshot and template is on one node, and a request for it is passed on to there. */
#pragma once

#include "host/api/call.h"
#include "host/api/cluster/options.h"
#include "host/api/cluster/stock.h"
#include "host/api/cluster/survey.h"
#include "host/cluster/directory.h"
#include "host/cluster/identity.h"
#include "host/cluster/membership.h"
#include "host/cluster/mirror.h"

#define PEER_PATH "/kiln/peer/1" /* with the version of what nodes say to each other */

struct node {
    struct api *api;
    struct service *service;
    const char *name;
    struct identity identity;
    struct seal seal;
    SSL_CTX *tls;
    struct http_server *server; /* for the others */

    struct etcd etcd;
    struct replica replica;
    struct membership membership;
    struct directory directory;
    struct mirror *mirror;
    struct error refusal; /* of new work; its code is 0 while there is none */
    int noted_refusal, noted_trouble;

    struct alarm *alarm;
    uint64_t rested_ms, status_due_ms, holdings_due_ms, announces_ms; /* on the loop's clock */
    bool is_poked, is_behind, has_new_usage, is_closing;
    struct list waiters;

    struct list lines;
    uint64_t line_count, max_lines;
    size_t canvass_counts[2]; /* for callers without a key, and with one */
    json_t *suspects;         /* by name: until when nothing is placed there */
    json_t *called_off;       /* by ticket: the node that may have made a sandbox for a line that was cut */
    json_t *placed;           /* by name: how many new sandboxes are on their way there */

    char copies[PATH_MAX]; /* the shelf of folders that have come from other nodes */
    char snapshots[PATH_MAX];
    struct survey survey;
    struct stock stock;
    struct toils hashing, copying;

    bool is_moving_out;
    json_t *moving, *arriving;     /* the ids of such sandboxes */
    json_t *arrived;               /* the ids of the moves that have brought some */
    struct timetable *timetable;   /* the cluster's own, while this node leads */
    char led_with[LEASE_ID_BYTES]; /* the lease under which that was opened */
};

/* Blocks, and sets the api's node. Close and free it even if this fails; both of those allow NULL. */
int node_open(struct api *api, struct error *err);
/* Once the service has recovered. api_announce follows when it has joined, or has tried for a while. */
void node_start(struct node *node);
/* Before the service is closed, which it holds until it has left the cluster. */
void node_close(struct node *node);
void node_free(struct node *node);

/* Has the others told soon of what has changed here. */
void node_poke(struct node *node);
/* Goes on once the home has the keys and secrets that the cluster had at that revision, and the cluster has
 * the home's; and if it `needs_survey`, once that is up to date. It does not wait long for any of this. */
void node_await(struct call *call, int64_t revision, bool needs_survey, call_step *then);

static inline bool node_is(const struct node *node, const char *name) {
    return strcmp(node->name, name) == 0;
}
