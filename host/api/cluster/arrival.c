#include "host/api/cluster/arrival.h"

#include "host/api/cluster/copying.h"
#include "host/disk/image.h"
#include "host/disk/snapshot.h"
#include "host/service/keepsakes.h"
#include "host/service/lifecycle.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"

#define KIND "arrival" /* of documents */
#define DOCUMENT_FORMAT 1
#define KEPT_MS (366 * 24 * 3600 * 1000LL)

int arrivals_recall(struct node *node, struct error *err) {
    json_auto_t *documents = clerk_load(node->service->clerk, KIND, err);
    if (!documents) return -1;
    for (size_t i = 0; i < json_array_size(documents); i++) {
        const json_t *document = json_array_get(documents, i);
        if (number_at(document, "time_ms") < time_now_ms() - KEPT_MS)
            clerk_remove(node->service->clerk, KIND, text_at(document, "id"), NULL, NULL);
        else if (json_object_set(node->arrived, text_at(document, "id"), json_true()) < 0)
            return error_no_memory(err);
    }
    return 0;
}

struct arrival {
    struct toil toil;
    struct node *node;
    const char *source, *move, *id;
    json_t *files, *document;
    bool has_memory;
    void (*done)(void *data, const struct error *failure);
    void *data;
};

static void conclude(void *data, json_t *result, const struct error *failure) {
    (void)result;
    AUTO_FREE struct arrival *arrival = data;
    json_object_del(arrival->node->arriving, arrival->id);
    if (!failure) json_object_set(arrival->node->arrived, arrival->move, json_true());
    arrival->done(arrival->data, failure);
}

/* It is here by now, so no failure may read as a refusal, on which its source would keep it too. */
static void on_filed(void *data, json_t *result, const struct error *failure) {
    if (!failure) return conclude(data, result, NULL);
    struct error err = *failure;
    err.code = ENOT_SERVING;
    conclude(data, result, &err);
}

static void put_on_file(void *data, json_t *result, const struct error *failure) {
    const struct arrival *arrival = data;
    if (failure) return on_filed(data, result, failure);
    clerk_put(
        arrival->node->service->clerk, KIND, arrival->move,
        json_pack("{si ss sI}", "format", DOCUMENT_FORMAT, "id", arrival->move, "time_ms", time_now_ms()),
        on_filed, data);
}

/* ---- On the thread ---- */

static int check_resumable(const struct arrival *arrival, struct error *err) {
    const struct service *service = arrival->node->service;
    struct kiln_sandbox_options options = {sizeof options, .snapshot = arrival->id,
                                           .flags = KILN_SANDBOX_RESUME |
                                                    (arrival->has_memory ? 0 : KILN_SANDBOX_COLD)};
    kiln_error cause;
    service_apply_terms(service, &options);
    return kiln_sandbox_measure(service->broker, &options, &cause) < 0
               ? error_set(err, EBUSY, "%s", cause.message)
               : 0;
}

/* An earlier try may have got as far as to shelve it. */
static void shelve(struct toil *toil) {
    const struct arrival *arrival = CONTAINER_OF(toil, struct arrival, toil);
    struct node *node = arrival->node;
    AUTO(folder_close) struct folder copy = NO_FOLDER;
    const struct copy_name name = copy_name_of(arrival->files);
    const char *shelf = node->snapshots;
    if (folder_open(&copy, node->copies, name.text) == 0) {
        snapshot_remove(shelf, arrival->id, &(struct error){0});
        if (make_folders(shelf, 0700) < 0 ||
            snapshot_publish(&copy, shelf, arrival->id, true, &toil->failure) < 0) {
            error_format_errno(&toil->failure, "shelve its pause");
            toil->failure.code = EBUSY;
            return;
        }
    }
    if (check_resumable(arrival, &toil->failure) < 0)
        snapshot_remove(shelf, arrival->id, &(struct error){0});
    else
        stock_add_all(&node->stock, shelf, arrival->id, arrival->files);
}

/* ---- On the loop ---- */

static void refuse_for_drain(void *data, const struct error *failure) {
    (void)failure; /* a pause that stays is replaced by a later try */
    conclude(data, NULL, &(struct error){EBUSY, "the node that was to take it is being drained", ""});
}

static void on_shelved(struct toil *toil) {
    struct arrival *arrival = CONTAINER_OF(toil, struct arrival, toil);
    struct service *service = arrival->node->service;
    struct error *err = &toil->failure;
    if (service->is_closing) *err = STOPPING_ERROR;
    /* A drain that began during the copy has made its list without this one. */
    if (!err->code && service->is_draining)
        return snapshot_remove_later(service, arrival->id, refuse_for_drain, arrival);
    struct tenant *tenant = err->code ? NULL : tenant_load(service, arrival->document, err);
    if (!tenant) return conclude(arrival, NULL, err);
    lifecycle_take_over(tenant, arrival->source, arrival->has_memory);
    tenant_store(tenant, put_on_file, arrival);
    tenant_release(tenant);
}

void arrival_start(struct node *node, const char *source, const char *move, json_t *files, json_t *document,
                   void (*done)(void *data, const struct error *failure), void *data) {
    const char *id = text_at(document, "id");
    if (!is_plain_name(id)) return done(data, &(struct error){EBUSY, "the sandbox has no id", ""});
    if (json_object_get(node->arrived, move)) return done(data, NULL);
    const struct tenant *tenant = tenant_find(node->service, id);
    if (node->is_closing || json_object_get(node->arriving, id) || (tenant && tenant->move))
        return done(data, &(struct error){ENOT_SERVING, "the sandbox cannot be taken in just now", ""});
    struct arrival *arrival = malloc(sizeof *arrival);
    if (!arrival || json_object_set(node->arriving, id, json_true()) < 0) {
        free(arrival);
        return done(data, &NO_MEMORY);
    }
    *arrival = (struct arrival){{shelve, on_shelved, .toils = &node->hashing},
                                node,
                                source,
                                move,
                                id,
                                files,
                                document,
                                json_object_get(files, "memory"),
                                done,
                                data};
    if (!tenant)
        toil_submit(&node->hashing, &arrival->toil);
    else if (tenant->state == TENANT_ENDED)
        put_on_file(arrival, NULL, NULL);
    else
        tenant_store(tenant, put_on_file, arrival);
}
