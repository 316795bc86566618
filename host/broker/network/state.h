/* What the parts of a sandbox's network share. It is made when it is first needed. */
#pragma once

#include "host/broker/network/network.h"
#include "host/broker/sandbox.h"
#include "host/egress/ferry.h"
#include "host/egress/policy.h"
#include "host/egress/proxy.h"
#include "host/egress/resolver.h"

struct terms_of_traffic {
    struct kiln_network_options options; /* without its texts */
    struct policy policy;
    struct proxy proxy;
    char *resolver;
};

/* Allows a burst, and then a steady rate. */
struct pace {
    uint64_t full_at_us;
};

struct network {
    kiln_sandbox *sandbox;
    struct terms_of_traffic terms;
    const struct interceptor *interceptor;
    struct resolver *resolver; /* from the first lookup on */
    struct allowance allowance;
    uint64_t sent_bytes, received_bytes; /* of the connections out of the host that have closed */

    struct list outbound;
    size_t lookup_count, connection_count;
    uint64_t last_id;
    struct pace attempts, complaints;
    uint64_t unreported;
    struct list reports;

    struct list waiting_summonses, dialled_summonses;
    size_t dialled_count;
    struct list due_visits, forwards;
    size_t visit_count;
    struct list framings;
    size_t framing_count;
    bool owes_fault_report;
};

/* network.c. NULL when out of memory. */
struct network *network_of(kiln_sandbox *sandbox);

/* outbound.c: the guest's lookups and connections. */
int outbound_start(struct network *network, const struct message *message, struct error *err);
/* Closes those that the terms now forbid. */
void outbound_review(struct network *network);
void outbound_review_interception(struct network *network);
/* Ends those that are not open yet, for the guest to ask again. */
void outbound_drop_pending(struct network *network);
void outbound_close_all(struct network *network);
/* Of all its connections but those to other sandboxes, open or closed. */
void outbound_count(struct network *network, uint64_t *sent_bytes, uint64_t *received_bytes);

/* reports.c: what the caller is told of them. */
bool pace_allows(struct pace *pace, uv_loop_t *loop, uint64_t per_s, uint64_t burst);
/* Copies it all. `error` may be NULL. */
void reports_add(struct network *network, const struct kiln_connection *connection,
                 const struct error *error);
void reports_deliver(struct network *network);

/* framing.c: takes a framed tunnel, and returns a plain socket that stands for it. */
int framing_start(struct network *network, int fd, struct error *err);
void framings_free(struct network *network);

/* ports.c and forward.c: connections to the guest. */
void ports_serve(struct network *network);
void forwards_stop(struct network *network);
void forwards_free(struct network *network);
