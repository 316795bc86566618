#include "host/service/leases.h"

#include "host/service/vetting.h"
#include "protocol/base/cleanup.h"

struct leases {
    struct tenant *tenant;
    json_t *wanted;
    struct grant *grant;
    struct kiln_lease list[GRANT_MOST_SECRETS + 1];
    struct alarm *alarm;
    leases_done *done;
    void *data;
};

void leases_end(struct leases *leases) {
    if (!leases) return;
    alarm_close(&leases->alarm);
    custody_revoke(leases->tenant, leases->grant);
    json_decref(leases->wanted);
    tenant_release(leases->tenant);
    free(leases);
}

static void fail(struct leases *leases, const struct error *failure) {
    leases->done(leases->data, NULL, failure);
    leases_end(leases);
}

/* Whoever runs a command can read what it is lent, and so could send that anywhere. */
static int refuse_bound(const char *name, struct error *err) {
    error_format(err, EPERM, "the operator has bound the secret %s to hosts, so no sandbox may hold it",
                 name);
    return error_remedy(err, "give it to the sandbox with --secret, which adds it to requests on the host");
}

static void on_granted(void *data, const struct error *failure) {
    struct leases *leases = data;
    struct tenant *tenant = leases->tenant;
    struct kiln_lease *next = leases->list;
    struct error err;
    if (!failure && tenant_check(tenant, &err) < 0) failure = &err;
    for (const struct kiln_secret *secret = grant_secrets(leases->grant); !failure && secret->name;
         secret++) {
        if (secret->hosts && refuse_bound(secret->name, &err) < 0) failure = &err;
        *next++ =
            (struct kiln_lease){secret->name, secret->value,
                                (uint64_t)json_integer_value(json_object_get(leases->wanted, secret->name))};
    }
    if (failure) {
        fail(leases, failure);
        return;
    }
    grant_mask_lent(leases->grant, tenant->service->clerk, tenant->id);
    leases->done(leases->data, leases, NULL);
}

static int vet(const json_t *listing, const char *const *names, struct error *err) {
    for (; *names; names++) {
        const json_t *secret = listing_need(listing, *names, err);
        if (!secret) return -1;
        if (json_array_size(json_object_get(secret, "hosts"))) return refuse_bound(*names, err);
    }
    return 0;
}

static void on_listed(void *data, json_t *listing, const struct error *failure) {
    struct leases *leases = data;
    const struct tenant *tenant = leases->tenant;
    AUTO_FREE const char **names = texts_borrow(leases->wanted);
    const struct grant_options options = {
        kiln_broker_home(tenant->service->broker), tenant->owner, tenant->id, names, on_granted, leases};
    struct error err = NO_MEMORY;
    if (failure || !names || vet(listing, names, &err) < 0 ||
        grant_open(tenant->service->loop, &options, &leases->grant, &err) < 0)
        fail(leases, failure ?: &err);
}

void leases_get(struct tenant *tenant, json_t *wanted, leases_done *done, void *data) {
    struct leases *leases = malloc(sizeof *leases);
    if (!leases) {
        done(data, NULL, &NO_MEMORY);
        return;
    }
    *leases = (struct leases){tenant_hold(tenant), json_incref(wanted), .done = done, .data = data};
    custody_ask(tenant->service, &(struct secret_request){SECRET_LIST, .owner = tenant->owner}, on_listed,
                leases);
}

const struct kiln_lease *leases_list(const struct leases *leases) {
    return leases->list;
}

static void on_time_up(void *data) {
    struct leases *leases = data;
    custody_revoke(leases->tenant, TAKE(leases->grant));
}

void leases_begin(struct leases *leases, const char *actor, uint64_t job) {
    struct tenant *tenant = leases->tenant;
    size_t known = json_object_size(tenant->leased);
    uint64_t longest_ms = 0;
    for (const struct kiln_lease *lease = leases->list; lease->name; lease++) {
        longest_ms = MAX(longest_ms, OR_DEFAULT(lease->lease_ms, UINT64_MAX));
        tenant_audit(tenant, actor, SECRET_KIND, lease->name,
                     json_pack("{ss sI sI}", "action", "lease", "job", (json_int_t)job, "lease_ms",
                               (json_int_t)lease->lease_ms));
        if (json_object_size(tenant->leased) < SECRETS_PER_OWNER)
            json_object_set_new(tenant->leased, lease->name, json_true());
    }
    if (json_object_size(tenant->leased) > known) tenant_store(tenant, NULL, NULL);
    if (longest_ms < UINT64_MAX && (leases->alarm = alarm_open(tenant->service->loop, on_time_up, leases)))
        alarm_set(leases->alarm, longest_ms);
}
