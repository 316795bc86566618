/* Orders: what an owner asks of a tenant's life. A tenant carries them out one at a time, in turn. */
#pragma once

#include "host/service/licence.h"
#include "host/service/tenant.h"

#define MAX_FORKS 100

enum awaited { AWAITS_NOTHING, AWAITS_VM_END, AWAITS_SETTLING };

struct outcome_of_fork {
    struct tenant *copy; /* held */
    char *failure;       /* NULL if it runs */
};

/* The caller zeroes it, sets what applies, and keeps it until on_done, which may come before the call
 * returns.
 */
struct order {
    void (*on_done)(struct order *order, const struct error *failure);
    const char *actor;           /* for a create and a fork, the key that is charged */
    uint64_t lifetime_ms;        /* extend, retain, connect, fork; 0 for no limit */
    bool only_extends;           /* connect: fail rather than resume */
    bool sets_auto_pause;        /* connect, if it resumes */
    bool is_disk_only;           /* pause, snapshot; and a start from one boots it */
    uint64_t cpus, memory_bytes; /* connect, with is_disk_only: the size to boot in */
    const char *name;            /* snapshot; may be NULL */
    const char *image, *images;  /* create: a copy of its template, and the folder of that; may be NULL */
    const char *ticket;          /* create; may be NULL */
    size_t count;                /* fork */
    struct revision revision;    /* revise; is borrowed */

    /* Valid in on_done. */
    struct tenant *tenant;
    bool has_resumed;
    json_t *keepsake;
    struct outcome_of_fork *forks;

    /* The rest is the service's. */
    struct list in_tenant;
    void (*run)(struct order *order);
    void (*on_launched)(struct order *order, struct tenant *tenant, const struct error *failure);
    void (*on_room)(struct order *order);
    struct claim claim;
    uint64_t placed_ms;
    bool is_withdrawn, is_suspension;
    enum awaited awaited;
    size_t unlaunched;
    json_t *licence; /* that it is about to give */
    enum start_kind start;
    const char *payer; /* NULL unless it starts sandboxes */
    uint64_t places;   /* that it holds in that key's count, for those that it has yet to launch */
};

/* ---- starting.c ---- */

/* `given->template` names an image or one of the owner's snapshots; sizes of 0 are taken from that. */
void order_create(struct service *service, const char *owner, const struct wishes *given,
                  struct order *order);
/* Resumes it, or makes sure that it lives at least that long. */
void order_connect(struct tenant *tenant, struct order *order);
/* Is done once it runs, resuming it only if it resumes by itself. */
void order_wake(struct tenant *tenant, struct order *order);
void order_fork(struct tenant *tenant, struct order *order);

/* ---- stopping.c ---- */

void order_extend(struct tenant *tenant, struct order *order);
/* Sets how long it is kept while paused. */
void order_retain(struct tenant *tenant, struct order *order);
void order_pause(struct tenant *tenant, struct order *order);
void order_auto_pause(struct tenant *tenant);
/* For the server's own reasons: pauses it, or if that cannot be done, halts it. Does nothing unless it runs,
 * so call it again until it does not. Goes ahead of the orders that wait. `actor` is borrowed. */
void order_suspend(struct tenant *tenant, const char *actor);
/* Goes ahead of all others, which then fail. */
void order_kill(struct tenant *tenant, struct order *order);

/* ---- revising.c ---- */

/* Changes its licence, wholly or not at all. */
void order_revise(struct tenant *tenant, struct order *order);

/* ---- keepsakes.c ---- */

void order_snapshot(struct tenant *tenant, struct order *order);

/* ---- order.c ---- */

/* Ends it if it is waiting for room, or when it would begin to. */
void order_withdraw(struct order *order);

/* For the orders' own use. */
void order_place(struct tenant *tenant, struct order *order, void (*run)(struct order *order));
void order_finish(struct order *order, const struct error *failure);
void order_fail(struct order *order, const kiln_error *cause);
/* Finishes it with the reason, and returns false, unless its tenant is running. */
bool order_needs_running(struct order *order);
/* If the server and the key's budget allow the start, waits for that room, which `on_room` then has to use or
 * give back. Its time in the tenant's queue counts. */
void order_claim(struct order *order, enum start_kind start, struct room room,
                 void (*on_room)(struct order *order));
/* Gives back up to `count` of its places. */
void order_yield_places(struct order *order, uint64_t count);
/* Finishes it once its tenant is on file. */
void order_store(struct order *order);
/* Finishes the order under way, if it awaits that. */
void order_notice(struct tenant *tenant, enum awaited event);
