/* The service: sandboxes that belong to someone, are admitted, audited, and outlive the server. It knows
 * nothing of HTTP. Its errors' codes say what kind of answer is due. */
#pragma once

#include "host/service/admission.h"
#include "host/service/counters.h"
#include "host/store/audit.h"
#include "host/store/keyring.h"

#define TEMPLATE_NAME_BYTES 128
#define LONGEST_TIME_MS (3650ULL * 24 * 3600 * 1000) /* that the library takes */

/* Codes that have a meaning of their own here. */
enum {
    ESANDBOX_GONE = EHOSTDOWN,
    ESANDBOX_PAUSED = EHOSTUNREACH,
    ENOT_SERVING = ERESTART,
    EOVER_BUDGET = ETOOMANYREFS, /* until the day ends */
};

#define STOPPING_ERROR                                                            \
    ((struct error){ENOT_SERVING, "the server is stopping; its sandboxes run on", \
                    "try again when it is back"})

struct service_events {
    void (*on_recovered)(void *data); /* all that an earlier server left has been adopted */
    void (*on_note)(void *data, const char *line);
    void (*on_closed)(void *data);
};

struct served_template {
    struct kiln_sandbox_options options; /* its image and size */
    kiln_pool *pool;
    struct kiln_pool_status status; /* without its error */
    bool is_missing, is_failing;
    struct service *service;
};

struct service {
    uv_loop_t *loop;
    kiln_broker *broker;
    const struct terms *terms;
    struct clerk *clerk;
    struct keyring *keyring;
    struct admission admission;
    struct served_template templates[MAX_TEMPLATES];

    struct list tenants, ended; /* the latter, oldest first, are kept to say why they ended */
    size_t tenant_count, ended_count;
    void *tenants_by_id; /* a tsearch tree of both */
    json_t *keepsakes;   /* by id */
    struct yard *yard;   /* where owners' templates are built and kept */

    uv_fs_poll_t store_poll; /* of the secrets */
    struct alarm *retry;     /* for tenants that lack theirs */
    bool awaits_retry;
    ssize_t debts; /* the last server's secrets that are being revoked; below 0 until they are counted */

    struct ledger *ledger;
    struct webhook *webhook; /* NULL if the operator has named none */
    struct counters counters;

    struct list drains;
    bool is_draining;
    const struct error *refusal; /* of creates, forks and readiness, while a cluster sets it; is borrowed */

    const struct service_events *events;
    void *data;
    size_t holds;
    bool is_closing;
};

/* Set its first three members, its events and their data, and zero the rest. Blocks, to build images and to
 * open the store. Close it even if this fails. */
int service_open(struct service *service, uint64_t descriptors, int progress_fd, struct error *err);
/* Lets go of the sandboxes. on_closed follows once nobody holds it. */
void service_close(struct service *service);

void service_hold(struct service *service);
void service_release(struct service *service);

/* Fills in the back end, and the sizes that the operator gave the options' image where they have none. */
void service_apply_terms(const struct service *service, struct kiln_sandbox_options *options);
/* A lifetime of 0 becomes the longest that is allowed. */
int service_check_lifetime(const struct service *service, uint64_t *lifetime_ms, struct error *err);
uint64_t service_default_lifetime_ms(const struct service *service);
uint64_t service_default_soft_timeout_ms(const struct service *service, const char *image);
/* `bridge` may be NULL. */
int service_check_bridge(const struct service *service, const char *bridge, struct error *err);
/* Fails if new work could not be audited now. */
int service_check_load(const struct service *service, struct error *err);

PRINTF_LIKE(2) void service_note(const struct service *service, const char *format, ...);

/* Copies `cause` to `err`, and returns -1. */
int error_import(struct error *err, const kiln_error *cause);
/* Fills `text` with random hexadecimal digits, and a NUL. */
int random_text(char *text, size_t size, struct error *err);
