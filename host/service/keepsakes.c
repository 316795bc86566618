#include "host/service/keepsakes.h"

#include "host/disk/members.h"
#include "host/service/builds/catalogue.h"
#include "host/service/order.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define MAX_KEEPSAKES 20000
#define DOCUMENT_FORMAT 1
#define ID_PREFIX "snap"
#define ID_DIGITS 16
#define DEFAULT_SUFFIX ":" DEFAULT_TAG /* which E2B's clients may add to a name */
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:/"

static bool is_called(const json_t *keepsake, const char *member, const char *wanted) {
    const char *name = text_or_null(keepsake, member);
    size_t len = name ? strlen(name) : 0;
    return name && strncmp(name, wanted, len) == 0 &&
           (!wanted[len] || strcmp(wanted + len, DEFAULT_SUFFIX) == 0);
}

json_t *keepsake_find(const struct service *service, const char *owner, const char *name) {
    const char *id;
    json_t *keepsake;
    json_object_foreach(service->keepsakes, id, keepsake) {
        if (strcmp(text_or_null(keepsake, "owner"), owner) != 0) continue;
        if (is_called(keepsake, "id", name) || is_called(keepsake, "name", name)) return keepsake;
    }
    return NULL;
}

static void store(struct service *service, json_t *keepsake, clerk_done *done, void *data) {
    clerk_put(service->clerk, KEEPSAKE_KIND, text_or_null(keepsake, "id"), json_incref(keepsake), done, data);
}

/* Gives one that has been saved the name that it was to have. The snapshot that had it stays, under its id.
 */
static void take_name(struct service *service, json_t *keepsake) {
    const char *name = text_or_null(keepsake, "wanted_name");
    if (!name) return;
    json_t *last = keepsake_find(service, text_or_null(keepsake, "owner"), name);
    if (last) {
        json_object_set_new(last, "name", json_null());
        store(service, last, NULL, NULL);
    }
    json_object_set_new(keepsake, "name", json_string(name));
    json_object_del(keepsake, "wanted_name");
}

int keepsakes_load(struct service *service, const json_t *on_disk, struct error *err) {
    json_auto_t *stored = clerk_load(service->clerk, KEEPSAKE_KIND, err);
    if (!stored) return -1;
    if (!(service->keepsakes = json_object())) return error_no_memory(err);
    size_t i;
    json_t *keepsake;
    json_array_foreach(stored, i, keepsake) {
        const char *id = text_or_null(keepsake, "id");
        if (number_at(keepsake, "format") != DOCUMENT_FORMAT || !id || !text_or_null(keepsake, "owner"))
            return error_set(err, ENOTSUP, "the database has a snapshot that needs a later kiln");
        /* The document of one that is missing stays, in case it is brought back. */
        if (!json_object_get(on_disk, id)) continue;
        if (json_object_set(service->keepsakes, id, keepsake) < 0) return error_no_memory(err);
        if (!text_or_null(keepsake, "wanted_name")) continue;
        take_name(service, keepsake);
        store(service, keepsake, NULL, NULL);
    }
    return 0;
}

/* ---- Making one ---- */

static void on_stored(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct order *order = data;
    json_t *keepsake = order->keepsake;
    order_finish(order, failure);
    json_decref(keepsake);
}

static void call_off(struct order *order, const struct error *failure) {
    json_auto_t *keepsake = TAKE(order->keepsake);
    struct service *service = order->tenant->service;
    /* The save may still succeed without this server. */
    if (!service->is_closing)
        clerk_remove(service->clerk, KEEPSAKE_KIND, text_or_null(keepsake, "id"), NULL, NULL);
    struct error gone;
    order_finish(order, tenant_check(order->tenant, &gone) < 0 ? &gone : failure);
}

static void call_off_for(struct order *order, const kiln_error *cause) {
    struct error failure;
    error_import(&failure, cause);
    call_off(order, &failure);
}

static void on_saved(kiln_sandbox *sandbox, const struct kiln_snapshot *snapshot, const kiln_error *error,
                     void *data) {
    (void)sandbox;
    struct order *order = data;
    struct service *service = order->tenant->service;
    if (error) {
        call_off_for(order, error);
        return;
    }
    take_name(service, order->keepsake);
    json_object_set(service->keepsakes, snapshot->name, order->keepsake);
    tenant_audit(order->tenant, order->actor, KEEPSAKE_KIND, snapshot->name,
                 json_pack("{ss ss? so}", "action", "save", "name", order->name, "stored_bytes",
                           value_of_count(snapshot->stored_bytes)));
    store(service, order->keepsake, on_stored, order);
}

static int check_order(const struct order *order, struct error *err) {
    const struct service *service = order->tenant->service;
    const char *name = order->name;
    if (name && (!name[0] || strlen(name) > TEMPLATE_NAME_BYTES || name[strspn(name, NAME_LETTERS)])) {
        error_format(err, EINVAL, "\"%.200s\" is not a snapshot name", name);
        return error_remedy(err, "use up to %d letters, digits and ._-:/", TEMPLATE_NAME_BYTES);
    }
    if (name && template_find(service->yard, order->tenant->owner, name)) {
        error_format(err, EEXIST, "\"%s\" is the name of a template of yours", name);
        return error_remedy(err, "delete that, or give the snapshot another name");
    }
    if (json_object_size(service->keepsakes) >= MAX_KEEPSAKES) {
        error_format(err, EAGAIN, "the server keeps its limit of %d snapshots", MAX_KEEPSAKES);
        return error_remedy(err, "remove some");
    }
    return tenant_check(order->tenant, err) < 0 ? -1 : admission_check_disk(&service->admission, err);
}

static void on_announced(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct order *order = data;
    struct error gone;
    kiln_error cause;
    if (failure || tenant_check(order->tenant, &gone) < 0) {
        call_off(order, failure ?: &gone);
    } else if ((order->is_disk_only ? kiln_sandbox_save_disk : kiln_sandbox_snapshot)(
                   order->tenant->sandbox, text_or_null(order->keepsake, "id"), on_saved, order, &cause) <
               0) {
        call_off_for(order, &cause);
    }
}

/* Its document is stored first, so that no snapshot is ever on disk without an owner. */
static void save(struct order *order) {
    const struct tenant *tenant = order->tenant;
    char id[sizeof ID_PREFIX + ID_DIGITS] = ID_PREFIX;
    struct error err = NO_MEMORY;
    if (check_order(order, &err) < 0 || random_text(id + strlen(ID_PREFIX), ID_DIGITS + 1, &err) < 0 ||
        !(order->keepsake =
              json_pack("{si ss ss sn ss* ss sI sb sO so}", "format", DOCUMENT_FORMAT, "id", id, "owner",
                        tenant->owner, "name", "wanted_name", order->name, "sandbox", tenant->id,
                        "created_ms", (json_int_t)time_now_ms(), "has_memory", !order->is_disk_only, "env",
                        tenant->wishes.env, "licence", licence_for_copy(tenant->wishes.licence)))) {
        order_finish(order, &err);
        return;
    }
    store(tenant->service, order->keepsake, on_announced, order);
}

void order_snapshot(struct tenant *tenant, struct order *order) {
    order_place(tenant, order, save);
}

/* ---- Removing one ---- */

struct removal {
    uv_work_t work;
    struct service *service;
    char name[TEMPLATE_NAME_BYTES + 1];
    kiln_error cause;
    removal_done *done;
    void *data;
};

static void remove_now(uv_work_t *work) {
    struct removal *removal = work->data;
    kiln_snapshot_remove(removal->service->broker, removal->name, &removal->cause);
}

static void on_removed(uv_work_t *work, int status) {
    (void)status;
    AUTO_FREE struct removal *removal = work->data;
    struct service *service = removal->service;
    struct error failure;
    error_import(&failure, &removal->cause);
    if (!failure.code) clerk_remove(service->clerk, KEEPSAKE_KIND, removal->name, NULL, NULL);
    removal->done(removal->data, failure.code ? &failure : NULL);
    service_release(service);
}

void snapshot_remove_later(struct service *service, const char *name, removal_done *done, void *data) {
    struct removal *removal = malloc(sizeof *removal);
    if (!removal) {
        done(data, &NO_MEMORY);
        return;
    }
    *removal = (struct removal){.work.data = removal, .service = service, .done = done, .data = data};
    snprintf(removal->name, sizeof removal->name, "%s", name);
    service_hold(service);
    uv_queue_work(service->loop, &removal->work, remove_now, on_removed);
}

void keepsake_remove(struct service *service, json_t *keepsake, const char *actor, removal_done *done,
                     void *data) {
    json_auto_t *held = json_incref(keepsake);
    const char *id = text_or_null(held, "id");
    audit_record(service->clerk,
                 &(struct audit_event){KEEPSAKE_KIND, text_or_null(held, "owner"), actor, .text = id,
                                       .detail = json_pack("{ss}", "action", "remove")});
    json_object_del(service->keepsakes, id);
    snapshot_remove_later(service, id, done, data);
}
