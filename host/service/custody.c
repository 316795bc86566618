#include "host/service/custody.h"

#include "host/disk/members.h"
#include "host/service/tenant.h"
#include "host/service/vetting.h"
#include "host/store/secret_fields.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define MIN_KEY_BYTES 12
#define MAX_MASKED_HEADERS 64 /* a sandbox's mask must keep room for its secrets */

/* ---- The store ---- */

struct question {
    struct service *service;
    secrets_done *done;
    void *data;
};

/* The store's own words for its trouble would show the server's folders. */
static void on_answered(void *data, json_t *result, const struct error *failure) {
    static const struct error broken = {EIO, "the server cannot read or write its secrets",
                                        "its log tells the operator why"};
    AUTO_FREE struct question *question = data;
    if (failure && failure->code == EIO) {
        service_note(question->service, "%s", failure->message);
        failure = &broken;
    }
    question->done(question->data, result, failure);
    service_release(question->service);
}

void custody_ask(struct service *service, const struct secret_request *request, secrets_done *done,
                 void *data) {
    struct question *question = malloc(sizeof *question);
    struct error err = NO_MEMORY;
    if (question && secrets_ask(service->loop, kiln_broker_home(service->broker), request, on_answered,
                                question, &err) == 0) {
        *question = (struct question){service, done, data};
        service_hold(service);
        return;
    }
    free(question);
    done(data, NULL, &err);
}

/* ---- Masks ---- */

/* What may be a key in a header that is written out, without a scheme such as "Bearer"; or NULL. */
static const char *key_in_header(const char *name, const char *value) {
    static const char *const harmless[] = {"Accept", "Content-", "User-Agent"};
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        if (strncasecmp(name, harmless[i], strlen(harmless[i])) == 0) return NULL;
    if (strcasestr(name, "Authorization") && strchr(value, ' ')) value = strchr(value, ' ') + 1;
    return strlen(value) >= MIN_KEY_BYTES && !strstr(value, SECRET_OPENING) ? value : NULL;
}

/* The secrets come last, since the oldest values give way. */
static void mask(const struct tenant *tenant, const struct custody *custody, const json_t *licence) {
    struct clerk *clerk = tenant->service->clerk;
    const char *host, *name;
    json_t *headers, *value;
    size_t count = 0;
    json_object_foreach(json_object_get(licence, "headers"), host, headers) {
        json_object_foreach(headers, name, value) {
            const char *key = key_in_header(name, json_string_value(value));
            if (key && count++ < MAX_MASKED_HEADERS) audit_mask(clerk, tenant->id, key);
        }
    }
    if (custody->grant) grant_mask_audit(custody->grant, clerk, tenant->id);
}

void custody_recall_masks(struct tenant *tenant) {
    struct service *service = tenant->service;
    mask(tenant, &tenant->custody, tenant->wishes.licence);
    json_auto_t *names = licence_secrets(tenant->wishes.licence);
    json_object_update(names, tenant->leased);
    if (!json_object_size(names)) return;
    struct error err;
    json_auto_t *stored = secrets_do(kiln_broker_home(service->broker),
                                     &(struct secret_request){SECRET_REVEAL, .owner = tenant->owner}, &err);
    const char *name;
    json_t *unused;
    json_object_foreach(names, name, unused) {
        const json_t *secret = listing_find(stored, name);
        const char *value = text_or_null(secret, "value");
        /* One that has been bound since may have a value that no guest has held. */
        bool is_lent =
            json_object_get(tenant->leased, name) && !json_array_size(json_object_get(secret, "hosts"));
        if (value) (is_lent ? audit_mask_lent : audit_mask)(service->clerk, tenant->id, value);
    }
}

/* ---- Letting go ---- */

static void on_revoked(void *data, const struct error *failure) {
    struct tenant *tenant = data;
    if (failure) service_note(tenant->service, "%s: %s", tenant->id, failure->message);
    tenant_release(tenant);
}

void custody_revoke(struct tenant *tenant, struct grant *grant) {
    if (grant) grant_close(grant, on_revoked, tenant_hold(tenant));
}

static void on_debt_settled(void *data, const struct error *failure) {
    struct service *service = data;
    if (failure) service_note(service, "%s", failure->message);
    if (--service->debts == 0) service_release(service);
}

void custody_settle_debts(struct service *service) {
    size_t count =
        grants_settle_orphans(service->loop, kiln_broker_home(service->broker), on_debt_settled, service);
    service->debts += (ssize_t)count;
    if (service->debts > 0) service_hold(service);
}

static void release(struct tenant *tenant, struct custody *custody) {
    json_decref(TAKE(custody->listing));
    custody_revoke(tenant, TAKE(custody->grant));
}

/* ---- Giving them to the VM ---- */

static int add_header(struct buffer *rows, struct kiln_header header) {
    return buffer_append(rows, &header, sizeof header);
}

/* A header whose secret has since been removed, or bound elsewhere, is left out. */
static int gather_headers(struct buffer *rows, const struct custody *custody, const json_t *licence) {
    const char *host, *name;
    json_t *headers, *value;
    struct error unused;
    for (const struct kiln_header *own = custody->grant ? grant_headers(custody->grant) : NULL;
         own && own->host; own++)
        if (add_header(rows, *own) < 0) return -1;
    json_object_foreach(json_object_get(licence, "headers"), host, headers) {
        json_object_foreach(headers, name, value) {
            if (vet_header(custody->listing, host, json_string_value(value), &unused) == 0 &&
                add_header(rows, (struct kiln_header){host, name, json_string_value(value)}) < 0)
                return -1;
        }
    }
    return add_header(rows, (struct kiln_header){0});
}

static int install(struct tenant *tenant, const struct custody *custody, const json_t *licence,
                   struct error *err) {
    static const struct kiln_secret none[] = {{0}};
    AUTO(buffer_free) struct buffer rows = {0};
    if (gather_headers(&rows, custody, licence) < 0) return error_no_memory(err);
    const struct kiln_secrets_options options = {sizeof options,
                                                 custody->grant ? grant_secrets(custody->grant) : none,
                                                 (const struct kiln_header *)buffer_bytes(&rows).data,
                                                 tenant->service->terms->authority, tenant->seed};
    bool has_any = custody->grant || options.headers[0].host;
    json_auto_t *makings =
        has_any ? json_pack("[O? O?]", custody->listing, json_object_get(licence, "headers")) : NULL;
    kiln_error cause;
    if (has_any && !makings) return error_no_memory(err);
    /* Setting them closes the connections that they go over. */
    if (!tenant->sandbox || makings == tenant->installed || json_equal(makings, tenant->installed)) return 0;
    mask(tenant, custody, licence);
    if (kiln_secrets_set(tenant->sandbox, &options, &cause) < 0) return error_import(err, &cause);
    json_decref(tenant->installed);
    tenant->installed = TAKE(makings);
    return 0;
}

int custody_install(struct tenant *tenant, struct error *err) {
    return install(tenant, &tenant->custody, tenant->wishes.licence, err);
}

void custody_end(struct tenant *tenant) {
    struct error unused;
    release(tenant, &tenant->custody);
    install(tenant, &tenant->custody, NULL, &unused);
    json_decref(TAKE(tenant->installed));
}

/* ---- Vetting and renewing ---- */

struct renewal {
    struct tenant *tenant;
    json_t *licence;
    const json_t *earlier;
    struct custody next;
    custody_done *done;
    void *data;
};

static void conclude(struct renewal *renewal, const struct error *failure) {
    struct tenant *tenant = renewal->tenant;
    renewal->done(renewal->data, failure);
    release(tenant, &renewal->next);
    json_decref(renewal->licence);
    free(renewal);
    tenant_release(tenant);
}

/* Most sandboxes have no secrets, and are spared the store. */
static void begin(struct renewal plan, secrets_done *on_listed) {
    json_auto_t *names = licence_secrets(plan.licence);
    struct renewal *renewal = names ? malloc(sizeof *renewal) : NULL;
    if (!renewal) {
        plan.done(plan.data, &NO_MEMORY);
        return;
    }
    *renewal = plan;
    json_incref(plan.licence);
    tenant_hold(plan.tenant);
    if (json_object_size(names))
        custody_ask(plan.tenant->service, &(struct secret_request){SECRET_LIST, .owner = plan.tenant->owner},
                    on_listed, renewal);
    else
        on_listed(renewal, NULL, NULL);
}

static void vet(void *data, json_t *listing, const struct error *failure) {
    struct renewal *renewal = data;
    struct error err;
    conclude(renewal, failure
                          ?: vet_licence(listing, renewal->licence, renewal->earlier, &err) < 0 ? &err
                                                                                                : NULL);
}

void custody_vet(struct tenant *tenant, json_t *licence, const json_t *earlier, custody_done *done,
                 void *data) {
    begin((struct renewal){tenant, licence, earlier, .done = done, .data = data}, vet);
}

/* A paused one is about to be resumed. */
static int check_wanted(const struct tenant *tenant, struct error *err) {
    return tenant->state == TENANT_ENDED || tenant->service->is_closing ? tenant_check(tenant, err) : 0;
}

/* The store was read twice, and what the operator has bound meanwhile must not be sent elsewhere. */
static int check_unchanged(const struct custody *custody, struct error *err) {
    for (const struct kiln_secret *secret = custody->grant ? grant_secrets(custody->grant) : NULL;
         secret && secret->name; secret++) {
        const json_t *hosts = json_object_get(listing_find(custody->listing, secret->name), "hosts");
        bool is_same = (secret->hosts ? text_count(secret->hosts) : 0) == json_array_size(hosts);
        for (size_t i = 0; is_same && i < json_array_size(hosts); i++)
            is_same = texts_have(hosts, secret->hosts[i]);
        if (!is_same) return error_set(err, EAGAIN, "the secret %s was being changed", secret->name);
    }
    return 0;
}

static void on_granted(void *data, const struct error *failure) {
    struct renewal *renewal = data;
    struct tenant *tenant = renewal->tenant;
    struct custody next = renewal->next;
    struct error err;
    if (failure || check_wanted(tenant, &err) < 0 || check_unchanged(&next, &err) < 0 ||
        install(tenant, &next, renewal->licence, &err) < 0) {
        conclude(renewal, failure ?: &err);
        return;
    }
    renewal->next = tenant->custody;
    tenant->custody = next;
    conclude(renewal, NULL);
}

/* Leaves in `names` those that exist, and returns their listing, with each one's spelling. */
static json_t *select_from(const json_t *listing, json_t *names) {
    json_auto_t *selected = json_array();
    const char *name;
    json_t *unused;
    void *place;
    json_object_foreach_safe(names, place, name, unused) {
        json_t *secret = json_deep_copy(listing_find(listing, name));
        if (!secret)
            json_object_del(names, name);
        else if (json_array_append_new(selected, secret) < 0 ||
                 json_object_set_new(secret, "spelt", json_string(name)) < 0)
            return NULL;
    }
    return TAKE(selected);
}

static void renew(void *data, json_t *listing, const struct error *failure) {
    struct renewal *renewal = data;
    struct tenant *tenant = renewal->tenant;
    struct service *service = tenant->service;
    json_auto_t *names = licence_secrets(renewal->licence);
    renewal->next.listing = names ? select_from(listing, names) : NULL;
    AUTO_FREE const char **words = texts_borrow(names);
    const struct grant_options options = {
        kiln_broker_home(service->broker), tenant->owner, tenant->id, words, on_granted, renewal};
    struct error err = NO_MEMORY;
    if (failure || !renewal->next.listing || !words || check_wanted(tenant, &err) < 0)
        conclude(renewal, failure ?: &err);
    else if (json_equal(renewal->next.listing, tenant->custody.listing) && tenant->custody.grant)
        conclude(renewal, install(tenant, &tenant->custody, renewal->licence, &err) < 0 ? &err : NULL);
    else if (!words[0])
        on_granted(renewal, NULL);
    else if (grant_open(service->loop, &options, &renewal->next.grant, &err) < 0)
        conclude(renewal, &err);
}

void custody_renew(struct tenant *tenant, json_t *licence, custody_done *done, void *data) {
    begin((struct renewal){tenant, licence, .done = done, .data = data}, renew);
}
