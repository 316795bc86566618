#include "host/service/recovery.h"

#include "host/disk/members.h"
#include "host/service/keepsakes.h"
#include "host/service/lifecycle.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"

/* For a guest that does not answer. Its adoption goes on, but the others are served meanwhile. */
#define PATIENCE_MS 10000

struct recovery {
    struct order launcher;
    struct service *service;
    struct alarm *alarm;
    size_t pending, adopted, paused, lost;
    bool has_reported;
    json_t *running, *on_disk; /* objects, by id and by name */
};

static void report(void *data) {
    struct recovery *recovery = data;
    struct service *service = recovery->service;
    if (!recovery->has_reported && !service->is_closing) {
        if (recovery->adopted || recovery->paused || recovery->lost)
            service_note(service,
                         "from the last server: %zu sandboxes running, %zu paused, %zu ended meanwhile",
                         recovery->adopted, recovery->paused, recovery->lost);
        service->events->on_recovered(service->data);
    }
    recovery->has_reported = true;
    if (recovery->pending) return;
    alarm_close(&recovery->alarm);
    free(recovery);
    service_release(service);
}

static void on_adopted(struct order *launcher, struct tenant *tenant, const struct error *failure) {
    (void)tenant;
    struct recovery *recovery = CONTAINER_OF(launcher, struct recovery, launcher);
    recovery->adopted += !failure;
    if (--recovery->pending == 0) alarm_set(recovery->alarm, 0);
}

static void recover(struct recovery *recovery, struct tenant *tenant) {
    const json_t *pause = json_object_get(recovery->on_disk, tenant->id);
    custody_recall_masks(tenant);
    tenant->has_paused = pause;
    tenant->has_memory = flag_at(pause, "has_memory");
    meter_recall(tenant);
    bool is_there = json_object_del(recovery->running, tenant->id) == 0;
    if (tenant->is_halted)
        lifecycle_find_halted(tenant, is_there);
    else if (is_there)
        recovery->pending += lifecycle_adopt(tenant, &recovery->launcher);
    else
        lifecycle_miss_vm(tenant, number_at(pause, "created_ms"));
    recovery->paused += tenant->state == TENANT_PAUSED;
    recovery->lost += tenant->state == TENANT_ENDED;
}

/* The last server died before it had told anyone of these. */
static void kill_strays(struct recovery *recovery) {
    const char *id;
    json_t *unused;
    json_object_foreach(recovery->running, id, unused) {
        kiln_sandbox *stray;
        if (kiln_sandbox_adopt(recovery->service->broker, id, NULL, &stray, NULL) < 0) continue;
        service_note(recovery->service, "killing the stray sandbox %s, which has no owner", id);
        kiln_sandbox_kill(stray);
    }
}

static void note_running(const char *id, void *data) {
    json_object_set_new(data, id, json_true());
}

/* One that cannot be read counts as whole, so that it is kept, and its resume names the damage. */
static void note_on_disk(const struct kiln_snapshot *snapshot, void *data) {
    json_int_t created_ms = snapshot->error ? time_now_ms() : snapshot->created_s * 1000;
    json_object_set_new(data, snapshot->name,
                        json_pack("{sI sb}", "created_ms", created_ms, "has_memory",
                                  snapshot->has_memory || snapshot->error));
}

static int recover_all(struct recovery *recovery, struct error *err) {
    struct service *service = recovery->service;
    json_auto_t *running = recovery->running = json_object();
    json_auto_t *on_disk = recovery->on_disk = json_object();
    kiln_error cause;
    if (!running || !on_disk) return error_no_memory(err);
    if (kiln_sandbox_list_detached(service->broker, note_running, running, &cause) < 0 ||
        kiln_snapshot_list(service->broker, note_on_disk, on_disk, &cause) < 0)
        return error_import(err, &cause);
    json_auto_t *documents = clerk_load(service->clerk, TENANT_KIND, err);
    if (!documents || keepsakes_load(service, on_disk, err) < 0) return -1;

    size_t i;
    json_t *document;
    json_array_foreach(documents, i, document) {
        struct tenant *tenant = tenant_load(service, document, err);
        if (!tenant) return -1;
        recover(recovery, tenant);
        tenant_release(tenant);
    }
    meters_begin(service);
    kill_strays(recovery);
    return 0;
}

int recovery_begin(struct service *service, struct error *err) {
    struct recovery *recovery = calloc(1, sizeof *recovery);
    if (!recovery || !(recovery->alarm = alarm_open(service->loop, report, recovery))) {
        free(recovery);
        return error_no_memory(err);
    }
    recovery->launcher.on_launched = on_adopted;
    recovery->service = service;
    service_hold(service);
    custody_settle_debts(service);
    int status = recover_all(recovery, err);
    alarm_set(recovery->alarm, recovery->pending ? PATIENCE_MS : 0);
    return status;
}
