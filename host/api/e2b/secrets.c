/* E2B's routes for an owner's secrets. No reply has a value in it. */
#include "host/api/e2b/paging.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/disk/members.h"
#include "host/service/revising.h"
#include "host/store/secret_fields.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <ctype.h>
#include <string.h>

#define PAGE_ITEMS 100

static json_t *describe(const void *secret) {
    const struct member members[] = {
        {"secretID", json_incref(json_object_get(secret, "id"))},
        {"name", json_incref(json_object_get(secret, "name"))},
        {"currentVersion", json_incref(json_object_get(secret, "version"))},
        {"metadata", json_incref(json_object_get(secret, "metadata"))},
        {"createdAt", json_incref(json_object_get(secret, "created"))},
        {"updatedAt", json_incref(json_object_get(secret, "updated"))},
        {"randomizedPlaceholder", json_incref(json_object_get(secret, "randomized_placeholder"))},
        {"placeholder", json_incref(json_object_get(secret, "placeholder"))},
    };
    return value_of_members(members, COUNT_OF(members));
}

/* ---- Asking the store ---- */

struct inquiry {
    struct call *call;
    void (*then)(struct call *call, json_t *result);
    json_t *reply; /* that waits for the sandboxes */
};

static void on_answered(void *data, json_t *result, const struct error *failure) {
    const struct inquiry *inquiry = data;
    struct call *call = inquiry->call;
    if (failure) {
        struct error err = *failure;
        if (err.code == EDQUOT) err.code = EINVAL;
        call_fail(call, &err);
    } else {
        inquiry->then(call, result);
    }
    call_release(call);
}

/* Takes the fields. */
static void ask(struct call *call, enum secret_deed deed, const char *name, json_t *fields,
                void (*then)(struct call *call, json_t *result)) {
    json_auto_t *taken = fields;
    struct inquiry *inquiry = call_attach(call, NULL, sizeof *inquiry);
    if (!inquiry) return;
    inquiry->then = then;
    custody_ask(call_hold(call)->service,
                &(struct secret_request){deed, call->caller.owner, name, .fields = taken}, on_answered,
                inquiry);
}

/* ---- Reading ---- */

static void on_listed(struct call *call, json_t *secrets) {
    struct paging paging = {0};
    if (!call_is_open(call)) return;
    for (size_t i = 0; i < json_array_size(secrets); i++) {
        const json_t *secret = json_array_get(secrets, i);
        struct page_item item = {.id = text_or_null(secret, "id"), .subject = secret};
        time_parse(text_at(secret, "created"), &item.time_ms);
        paging_add(&paging, item);
    }
    paging_reply(&paging, call, PAGE_ITEMS, describe);
}

static void list(struct call *call) {
    ask(call, SECRET_LIST, NULL, NULL, on_listed);
}

static void on_got(struct call *call, json_t *secret) {
    bool with_placeholder = true;
    if (!call_is_open(call) || !read_query(call, FIELDS(FLAG("includePlaceholder", &with_placeholder))))
        return;
    json_t *reply = describe(secret);
    if (!with_placeholder) json_object_del(reply, "placeholder");
    call_reply(call, 200, reply);
}

static void get(struct call *call) {
    ask(call, SECRET_GET, call->segments[0], NULL, on_got);
}

/* ---- Changing ---- */

static void on_in_force(void *data) {
    struct call *call = data;
    struct inquiry *inquiry = call->state;
    if (inquiry->reply)
        call_reply(call, call->segments[0] ? 200 : 201, TAKE(inquiry->reply));
    else
        call_confirm(call);
    call_release(call);
}

/* The caller hears of it once the sandboxes that use the secret have followed. Takes the reply. */
static void conclude(struct call *call, const char *action, const json_t *secret, json_t *reply) {
    struct inquiry *inquiry = call->state;
    inquiry->reply = reply;
    audit_record(call->service->clerk,
                 &(struct audit_event){SECRET_KIND, call->caller.owner, call->caller.name,
                                       .text = text_or_null(secret, "name"),
                                       .detail = json_pack("{ss}", "action", action)});
    tenants_review(call->service, call->caller.owner, on_in_force, call_hold(call));
}

static void on_stored(struct call *call, json_t *secret) {
    conclude(call, call->segments[0] ? "update" : "create", secret, describe(secret));
}

static void on_removed(struct call *call, json_t *secret) {
    conclude(call, "remove", secret, NULL);
}

static void create(struct call *call) {
    const char *given = NULL, *value = NULL;
    json_t *metadata = NULL;
    bool is_randomized = false;
    if (!READ_BODY(call, TEXT("name", &given), TEXT("value", &value), TEXTS("metadata", &metadata),
                   FLAG("randomizedPlaceholder", &is_randomized)) ||
        !require(call, given, "name") || !require(call, value, "value"))
        return;
    char name[SECRET_NAME_BYTES + 2] = ""; /* with room to be too long */
    for (size_t i = 0; given[i] && i < sizeof name - 1; i++) name[i] = (char)tolower((unsigned char)given[i]);
    ask(call, SECRET_CREATE, name,
        json_pack("{ss sO* sb}", "value", value, "metadata", metadata, "randomized_placeholder",
                  is_randomized),
        on_stored);
}

static void update(struct call *call) {
    const char *value = NULL;
    json_t *metadata = NULL;
    if (READ_BODY(call, TEXT("value", &value), TEXTS("metadata", &metadata)) && require(call, value, "value"))
        ask(call, SECRET_UPDATE, call->segments[0],
            json_pack("{ss sO*}", "value", value, "metadata", metadata), on_stored);
}

static void remove_secret(struct call *call) {
    ask(call, SECRET_REMOVE, call->segments[0], NULL, on_removed);
}

const struct route e2b_secret_routes[] = {
    {"GET", "/secrets", list, .access = FOR_KEYS},
    {"POST", "/secrets", create, .access = FOR_KEYS, TAKES_JSON},
    {"GET", "/secrets/*", get, .access = FOR_KEYS},
    {"POST", "/secrets/*", update, .access = FOR_KEYS, TAKES_JSON},
    {"DELETE", "/secrets/*", remove_secret, .access = FOR_KEYS},
    {0},
};
