#include "host/service/builds/janitor.h"

#include "host/build/client/builder.h"
#include "host/service/builds/catalogue.h"
#include "host/service/builds/upload_store.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <string.h>

#define HOUR_MS (3600 * 1000ULL)
#define LONGEST_WAIT_MS (24 * HOUR_MS) /* for a client to start its build */
#define HOLDER_BYTES 24

struct janitor {
    struct yard *yard;
    struct alarm *alarm;
    json_t *chores; /* the builder's tasks, by their image, or "prune" */
    json_t *spared; /* ids, by holder */
    struct builder *builder;

    uv_work_t round;
    bool has_built; /* in this home, ever; as the round has found */
};

/* ---- Chores, one at a time ---- */

static void go_on(struct janitor *janitor);

static void on_chore_done(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct janitor *janitor = data;
    struct service *service = janitor->yard->service;
    if (failure && failure->code != ENOENT && failure->code != ECANCELED)
        service_note(service, "clearing up after builds: %s", failure->message);
    janitor->builder = NULL;
    go_on(janitor);
    service_release(service);
}

static bool is_spared(const struct janitor *janitor, const char *id) {
    const char *holder;
    json_t *held;
    json_object_foreach(janitor->spared, holder, held) {
        if (strcmp(json_string_value(held), id) == 0) return true;
    }
    return false;
}

static void go_on(struct janitor *janitor) {
    static const struct builder_events events = {.on_done = on_chore_done};
    struct service *service = janitor->yard->service;
    const char *subject;
    json_t *task;
    void *place;
    json_object_foreach_safe(janitor->chores, place, subject, task) {
        struct error err;
        if (janitor->builder || service->is_closing) return;
        if (is_spared(janitor, subject)) continue;
        if (builder_start(service->loop, service->broker, task, &events, janitor, &janitor->builder, &err) <
            0)
            service_note(service, "clearing up after builds: %s", err.message);
        else
            service_hold(service);
        json_object_del(janitor->chores, subject);
    }
}

void janitor_remove_image(struct janitor *janitor, const char *id) {
    json_t *task = yard_new_task(janitor->yard, "remove");
    json_object_set_new(task, "name", json_string(id));
    json_object_set_new(janitor->chores, id, task);
    go_on(janitor);
}

/* The operator's own cache is the operator's to prune. */
static void prune_caches(struct janitor *janitor) {
    json_t *task = yard_new_task(janitor->yard, "prune");
    member_set_number(task, "unused_ms", (int64_t)janitor->yard->service->terms->builds.retention_ms);
    json_object_set_new(task, "spares_local", json_true());
    json_object_set_new(janitor->chores, "prune", task);
    go_on(janitor);
}

static void on_unlinked(uv_fs_t *request) {
    uv_fs_req_cleanup(request);
    free(request);
}

void janitor_remove_log(struct janitor *janitor, const char *id) {
    char path[PATH_MAX];
    uv_fs_t *request = malloc(sizeof *request);
    text_format(path, sizeof path, "%s/%s", janitor->yard->logs, id);
    if (request && uv_fs_unlink(janitor->yard->service->loop, request, path, on_unlinked) < 0) free(request);
}

static const char *name_holder(char name[static HOLDER_BYTES], const void *holder) {
    snprintf(name, HOLDER_BYTES, "%p", holder);
    return name;
}

void janitor_spare(struct janitor *janitor, const void *holder, const char *id) {
    json_object_set_new(janitor->spared, name_holder((char[HOLDER_BYTES]){0}, holder), json_string(id));
}

bool janitor_release(struct janitor *janitor, const void *holder) {
    if (json_object_del(janitor->spared, name_holder((char[HOLDER_BYTES]){0}, holder)) < 0) return false;
    go_on(janitor);
    return true;
}

/* ---- The round ---- */

static void fail_forsaken(struct yard *yard, json_t *template) {
    bool has_changed = false;
    const char *id;
    json_t *record;
    json_object_foreach(json_object_get(template, "builds"), id, record) {
        if (!says(record, "status", STATUS_WAITING) ||
            number_at(record, "created_ms") > time_now_ms() - (int64_t)LONGEST_WAIT_MS)
            continue;
        record_fail(template, record, "its client did not start it within a day", NULL);
        has_changed = true;
    }
    if (has_changed) template_store(yard, template, NULL, NULL);
}

static void expire_uploads(uv_work_t *work) {
    struct janitor *janitor = work->data;
    upload_store_expire(janitor->yard);
    janitor->has_built = access(janitor->yard->images, F_OK) == 0;
}

static void on_uploads_expired(uv_work_t *work, int status) {
    (void)status;
    struct janitor *janitor = work->data;
    struct service *service = janitor->yard->service;
    if (janitor->has_built) prune_caches(janitor);
    if (janitor->alarm) alarm_set(janitor->alarm, MIN(HOUR_MS, service->terms->builds.retention_ms));
    service_release(service);
}

static void make_round(void *data) {
    struct janitor *janitor = data;
    struct yard *yard = janitor->yard;
    const char *owner, *id;
    json_t *own, *template;
    json_object_foreach(yard->templates, owner, own) {
        json_object_foreach(own, id, template) fail_forsaken(yard, template);
    }
    catalogue_store_counts(yard);
    service_hold(yard->service);
    uv_queue_work(yard->service->loop, &janitor->round, expire_uploads, on_uploads_expired);
}

/* ---- What the last server left ---- */

static json_t *gather_records(const struct yard *yard) {
    json_auto_t *records = json_object();
    const char *owner, *id;
    json_t *own, *template;
    json_object_foreach(yard->templates, owner, own) {
        json_object_foreach(own, id, template) {
            if (json_object_update(records, json_object_get(template, "builds")) < 0) return NULL;
        }
    }
    return TAKE(records);
}

static const char *next_name(DIR *folder) {
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (entry->d_name[0] != '.') return entry->d_name;
    return NULL;
}

static void remove_strays(struct janitor *janitor, const json_t *records) {
    AUTO_CLOSEDIR DIR *images = opendir(janitor->yard->images);
    AUTO_CLOSEDIR DIR *logs = opendir(janitor->yard->logs);
    AUTO_CLOSEDIR DIR *drafts = opendir(janitor->yard->drafts);
    for (const char *id; (id = next_name(images));)
        if (!json_object_get(json_object_get(records, id), "has_image")) janitor_remove_image(janitor, id);
    for (const char *id; (id = next_name(logs));)
        if (!json_object_get(records, id)) unlinkat(dirfd(logs), id, 0);
    for (const char *name; (name = next_name(drafts));) unlinkat(dirfd(drafts), name, 0);
}

int janitor_open(struct yard *yard, struct error *err) {
    struct janitor *janitor = yard->janitor = malloc(sizeof *janitor);
    if (!janitor) return error_no_memory(err);
    *janitor = (struct janitor){yard, alarm_open(yard->service->loop, make_round, janitor), json_object(),
                                json_object(), .round.data = janitor};
    json_auto_t *records = gather_records(yard);
    if (!janitor->alarm || !janitor->chores || !janitor->spared || !records) return error_no_memory(err);
    remove_strays(janitor, records);
    alarm_set(janitor->alarm, 0);
    return 0;
}

void janitor_close(struct janitor *janitor) {
    if (!janitor) return;
    alarm_close(&janitor->alarm);
    if (janitor->builder) builder_cancel(janitor->builder);
}

void janitor_free(struct janitor *janitor) {
    if (!janitor) return;
    json_decref(janitor->chores);
    json_decref(janitor->spared);
    free(janitor);
}
