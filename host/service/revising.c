#include "host/service/revising.h"

#include "host/service/gate.h"
#include "host/store/home_file.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define POLL_MS 1000
#define RETRY_MS 15000

/* ---- A new licence ---- */

static void end_revision(struct order *order, const struct error *failure) {
    json_decref(TAKE(order->licence));
    order_finish(order, failure);
}

/* The VM has the new secrets by now, and must not keep them under the old rules. */
static void go_back(struct order *order, json_t *earlier, const struct error *failure) {
    struct tenant *tenant = order->tenant;
    tenant->wishes.licence = earlier;
    custody_end(tenant);
    tenant_review(tenant, NULL, NULL);
    end_revision(order, failure);
}

static void take_licence(void *data, const struct error *failure) {
    struct order *order = data;
    struct tenant *tenant = order->tenant;
    json_t *earlier = tenant->wishes.licence;
    struct error err;
    if (failure) {
        end_revision(order, failure);
        return;
    }
    tenant->wishes.licence = order->licence;
    if (gate_apply(tenant, &err) < 0) {
        go_back(order, earlier, &err);
        return;
    }
    json_decref(earlier);
    tenant_audit(tenant, order->actor, NETWORK_KIND, "set", licence_describe(TAKE(order->licence), false));
    order_store(order);
}

/* A paused one takes new rules too, so that they can be narrowed before it runs again. */
static int check_there(const struct tenant *tenant, struct error *err) {
    return tenant_check(tenant, err) == 0 || err->code == ESANDBOX_PAUSED ? 0 : -1;
}

/* One that goes without its secrets already must still take new rules. It gets those at the next retry. */
static void on_renewed_for_licence(void *data, const struct error *failure) {
    struct order *order = data;
    struct error unused;
    if (!failure) order->tenant->lacks_secrets = false;
    bool goes_without = order->tenant->lacks_secrets && tenant_check(order->tenant, &unused) == 0;
    take_licence(order, goes_without ? NULL : failure);
}

static void on_vetted(void *data, const struct error *failure) {
    struct order *order = data;
    struct error err;
    if (failure || check_there(order->tenant, &err) < 0)
        end_revision(order, failure ?: &err);
    else if (order->tenant->sandbox)
        custody_renew(order->tenant, order->licence, on_renewed_for_licence, order);
    else
        take_licence(order, NULL);
}

static void revise(struct order *order) {
    struct tenant *tenant = order->tenant;
    const json_t *licence = tenant->wishes.licence;
    struct error err = {EINVAL, "the sandbox is on a bridge, where no rule applies",
                        "create one without a bridge"};
    if (licence_bridge(licence) || check_there(tenant, &err) < 0 ||
        !(order->licence = licence_revise(licence, &order->revision, &err)))
        order_finish(order, &err);
    else
        custody_vet(tenant, order->licence, licence, on_vetted, order);
}

void order_revise(struct tenant *tenant, struct order *order) {
    order_place(tenant, order, revise);
}

/* ---- New values ---- */

struct review {
    struct order order;
    void (*done)(void *data);
    void *data;
};

/* What it had may have been removed or revoked, so it goes without until the store can be followed. */
static void go_without(struct tenant *tenant, const struct error *failure) {
    if (!tenant->lacks_secrets) {
        service_note(tenant->service, "%s runs without its secrets for now: %s", tenant->id,
                     failure->message);
        tenant_audit(tenant, "server", SECRET_KIND, failure->message,
                     json_pack("{ss}", "action", "withhold"));
    }
    custody_end(tenant);
    if (!tenant->service->awaits_retry) alarm_set(tenant->service->retry, RETRY_MS);
    tenant->service->awaits_retry = true;
}

static void on_renewed(void *data, const struct error *failure) {
    struct order *order = data;
    struct tenant *tenant = order->tenant;
    struct error err;
    if (tenant_check(tenant, &err) == 0) {
        if (failure) go_without(tenant, failure);
        tenant->lacks_secrets = failure;
        if (gate_apply(tenant, &err) < 0) service_note(tenant->service, "%s: %s", tenant->id, err.message);
    }
    order_finish(order, NULL);
}

static void review_now(struct order *order) {
    if (order_needs_running(order))
        custody_renew(order->tenant, order->tenant->wishes.licence, on_renewed, order);
}

static void on_reviewed(struct order *order, const struct error *failure) {
    (void)failure;
    AUTO_FREE struct review *review = CONTAINER_OF(order, struct review, order);
    if (review->done) review->done(review->data);
}

void tenant_review(struct tenant *tenant, void (*done)(void *data), void *data) {
    struct review *review = malloc(sizeof *review);
    if (review) {
        *review = (struct review){{on_reviewed, .actor = "server"}, done, data};
        order_place(tenant, &review->order, review_now);
    } else if (done) {
        done(data);
    }
}

struct round {
    size_t pending;
    void (*done)(void *data);
    void *data;
};

static void count_down(void *data) {
    struct round *round = data;
    if (--round->pending > 0) return;
    if (round->done) round->done(round->data);
    free(round);
}

/* An order under way may be a resume or a new licence, which has read the store already. */
static bool may_have_secrets(const struct tenant *tenant) {
    if (tenant->order && tenant->order->licence) return true;
    if (!tenant->order && tenant->state != TENANT_RUNNING) return false;
    json_auto_t *names = licence_secrets(tenant->wishes.licence);
    return json_object_size(names);
}

void tenants_review(struct service *service, const char *owner, void (*done)(void *data), void *data) {
    struct round *round = malloc(sizeof *round);
    if (!round) {
        if (done) done(data);
        return;
    }
    *round = (struct round){1, done, data};
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service) {
        if ((owner && strcmp(owner, tenant->owner) != 0) || !may_have_secrets(tenant)) continue;
        round->pending++;
        tenant_review(tenant, count_down, round);
    }
    count_down(round);
}

/* ---- Watching the store ---- */

static void on_retry(void *data) {
    struct service *service = data;
    service->awaits_retry = false;
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service)
        if (tenant->lacks_secrets && tenant->state == TENANT_RUNNING) tenant_review(tenant, NULL, NULL);
}

static void on_store_changed(uv_fs_poll_t *poll, int status, const uv_stat_t *before, const uv_stat_t *now) {
    (void)status, (void)before, (void)now;
    tenants_review(poll->data, NULL, NULL, NULL);
}

int revising_open(struct service *service, struct error *err) {
    char folder[PATH_MAX];
    if (home_file_path(folder, kiln_broker_home(service->broker), SECRETS_FOLDER, err) < 0) return -1;
    if (!(service->retry = alarm_open(service->loop, on_retry, service))) return error_no_memory(err);
    uv_fs_poll_init(service->loop, &service->store_poll);
    service->store_poll.data = service;
    service_hold(service);
    return uv_fs_poll_start(&service->store_poll, on_store_changed, folder, POLL_MS) < 0
               ? error_no_memory(err)
               : 0;
}

static void on_poll_closed(uv_handle_t *poll) {
    service_release(poll->data);
}

void revising_close(struct service *service) {
    if (service->retry) uv_close((uv_handle_t *)&service->store_poll, on_poll_closed);
    alarm_close(&service->retry);
}
