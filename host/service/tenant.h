/* A tenant: a sandbox that the server keeps for an owner, under one id through pauses and restarts. It has a
 * kiln_sandbox only while it has a VM. */
#pragma once

#include "host/service/budgets/meter.h"
#include "host/service/custody.h"
#include "host/service/metrics.h"
#include "host/service/service.h"
#include "host/store/refusals.h"

#define TENANT_KIND "sandbox" /* of its document, and of its audit events */
#define NETWORK_KIND "network"
#define SECRET_KIND "secret"
#define TENANT_ID_BYTES 32
#define TOKEN_BYTES 48
#define TICKET_BYTES 24

enum tenant_state { TENANT_STARTING, TENANT_RUNNING, TENANT_PAUSED, TENANT_ENDED };

/* What its owner asked for. */
struct wishes {
    char template[TEMPLATE_NAME_BYTES + 1];
    uint64_t cpus, memory_bytes, disk_bytes;
    uint64_t lifetime_ms;  /* what it gets at each start; 0 for no limit */
    uint64_t retention_ms; /* how long it is kept while paused; 0 for ever */
    uint64_t soft_timeout_ms;
    json_t *env, *metadata; /* objects of strings, which are never changed */
    bool auto_pause, auto_pauses_disk_only, auto_resume, traces;
    json_t *licence;       /* see licence.h; a create may leave it NULL, or without `allow` */
    bool is_private;       /* its ports need its traffic token */
    const char *mask_host; /* the Host that its ports are given, with any "${PORT}" in it; may be NULL */
    char devices[256];     /* of the host's, as libkiln takes them; only its first start needs them */
    json_t *mounts;        /* see volumes/catalogue.h; a create may leave it NULL */
};

/* Something of the API's that goes when the tenant's VM does. */
struct belonging {
    struct list in_tenant;
    void (*drop)(struct belonging *belonging);
};

struct tenant {
    char id[TENANT_ID_BYTES + 1]; /* first, for the tree; empty until it has a VM */
    char owner[KEY_NAME_BYTES + 1], token[TOKEN_BYTES + 1];
    char key[KEY_NAME_BYTES + 1]; /* the name of the one that it is charged to */
    char seed[TOKEN_BYTES + 1];   /* of its certificate authority; no client is told */
    struct wishes wishes;
    json_t *leased;              /* the names of secrets that it has been lent, for the next server to mask */
    int64_t started_ms, ends_ms; /* since 1970; the latter is 0 for never, and of a pause, when that began */

    json_t *move;   /* {node, files, id}, while it is being handed to another node, and must stay as it is */
    uint64_t moves; /* how many it has made */
    char ticket[TICKET_BYTES + 1]; /* by which the node that had it made can call it off */

    enum tenant_state state;
    bool has_memory; /* of its pause */
    /* It counts as paused, but has no snapshot: its VM stands still on this host, and keeps its room. */
    bool is_halted;
    bool is_going_on;                 /* its resume from a halt has begun, so its VM may be running */
    bool is_suspending, is_suspended; /* its pause is the server's doing, and not its owner's */
    bool is_pausing, has_paused, is_settled, awaits_trace;
    enum kiln_reason reason;
    char *why; /* it ended */

    struct service *service;
    struct list in_service;
    size_t holds, failed_adoptions;
    kiln_sandbox *sandbox;
    const char *origin;
    struct room room;    /* held for that sandbox */
    struct alarm *alarm; /* for the first sample, or the end of its retention */
    struct metrics metrics;
    struct meter meter;
    struct list processes, cells, belongings;
    struct kiln_mount mounts[KILN_MAX_MOUNTS + 1]; /* those of its wishes, as the library takes them */
    struct custody custody;
    json_t *installed;  /* what its VM's secrets and headers were made of; NULL if it has none */
    bool lacks_secrets; /* they could not be had */
    struct refusals refusals;
    struct burst {
        uint64_t since_ms, count, quiet_until_ms; /* on the loop's clock */
    } burst;                                      /* of those */

    struct order *order;    /* the one under way */
    struct order *launcher; /* its own or another's, which waits for its VM to be ready */
    struct list orders;
    size_t order_count;
    bool is_advancing;
};

/* Fails unless the service may have that many more. */
int tenants_check_count(const struct service *service, size_t more, struct error *err);
/* Returns it held, or NULL. Without a `key`, it is charged to the one that has its owner's name. */
struct tenant *tenant_new(struct service *service, const char *owner, const char *key,
                          const struct wishes *wishes, struct error *err);
struct tenant *tenant_hold(struct tenant *tenant);
/* NULL is allowed. */
void tenant_release(struct tenant *tenant);

/* The service holds those that can be found, ended ones too for a while. */
int tenant_enrol(struct tenant *tenant, const char *id, struct error *err);
void tenant_retire(struct tenant *tenant);
void tenant_forget(struct tenant *tenant);
struct tenant *tenant_find(const struct service *service, const char *id);
struct tenant *tenant_find_owned(const struct service *service, const char *owner, const char *id);

/* Fails, saying why, unless it is running. */
int tenant_check(const struct tenant *tenant, struct error *err);
/* Fails only while no call may touch it: it is being taken over, or handed over. NULL is allowed. */
int tenant_check_at_hand(const struct tenant *tenant, struct error *err);
/* For a resume that names none: that of its last start, within the default and the most that is allowed. */
uint64_t tenant_next_lifetime_ms(const struct tenant *tenant);
struct room tenant_room(const struct tenant *tenant, uint64_t count);

/* Takes the array, unless that is NULL. */
void tenant_set_mounts(struct tenant *tenant, json_t *mounts);
bool tenant_writes_a_volume(const struct tenant *tenant);
/* It ran under the last server, and this one has not got it back yet. */
bool tenant_awaits_adoption(const struct tenant *tenant);

/* Its stored form. The first returns NULL when out of memory. */
json_t *tenant_document(const struct tenant *tenant);
void tenant_store(const struct tenant *tenant, clerk_done *done, void *data);
struct tenant *tenant_load(struct service *service, json_t *document, struct error *err);

/* Takes the detail, which may be NULL. */
void tenant_audit(const struct tenant *tenant, const char *actor, const char *kind, const char *text,
                  json_t *detail);
/* Sends an event about it to the webhook. Takes `more`, an object, which may be NULL. */
void tenant_announce(const struct tenant *tenant, const char *type, json_t *more);
