#include "host/service/drain.h"

#include "host/service/builds/yard.h"
#include "host/service/order.h"
#include "host/service/webhook.h"

#define LOOK_MS 50

struct drain {
    struct service *service;
    struct list in_service;
    struct alarm *alarm;
    bool pauses;
    uint64_t until_ms; /* on the loop's clock */
    void (*on_done)(void *data);
    void *data;
};

int service_check_open(const struct service *service, bool is_new, struct error *err) {
    if (service->is_closing) return ERROR_RESULT(*err = STOPPING_ERROR);
    if (service->is_draining) {
        error_format(err, ENOT_SERVING, "the server is draining, and starts no more sandboxes");
        return error_remedy(err, "try again when it is back");
    }
    return is_new && service->refusal ? ERROR_RESULT(*err = *service->refusal) : 0;
}

size_t drain_count_running(struct service *service) {
    size_t count = 0;
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service)
        count +=
            tenant->sandbox || tenant->state == TENANT_STARTING || (tenant->order && tenant->order->places);
    return count;
}

/* A pause keeps a CPU busy, and too many at once would all miss their deadlines. */
static void pause_some(struct service *service) {
    size_t busy = 0, most = 2 * (size_t)uv_available_parallelism();
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service) busy += tenant->is_suspending;
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service) {
        if (busy >= most || tenant->is_suspending) continue;
        order_suspend(tenant, "drain");
        busy += tenant->is_suspending;
    }
}

static void finish(struct drain *drain) {
    struct drain done = *drain;
    list_remove(&drain->in_service);
    alarm_close(&drain->alarm);
    free(drain);
    if (done.on_done) done.on_done(done.data);
}

static void look(void *data) {
    struct drain *drain = data;
    struct service *service = drain->service;
    uint64_t now_ms = uv_now(service->loop);
    if (!drain->pauses && now_ms >= drain->until_ms) {
        drain->pauses = true;
        drain->until_ms = now_ms + DRAIN_LAST_PAUSES_MS;
    }
    size_t running = drain_count_running(service);
    bool awaits_builds = !drain->pauses && !list_is_empty(&service->yard->builds);
    if ((running || awaits_builds) && now_ms < drain->until_ms) {
        if (drain->pauses) pause_some(service);
        alarm_set(drain->alarm, LOOK_MS);
        return;
    }
    if (running)
        service_note(service, "warning: the drain's time is up, and %zu sandboxes still run", running);
    webhook_send(service, "server.drained", json_pack("{sI}", "running", (json_int_t)running));
    finish(drain);
}

void service_drain(struct service *service, bool pauses, uint64_t patience_ms, void (*on_done)(void *data),
                   void *data) {
    if (!service->is_draining) webhook_send(service, "server.draining", json_pack("{sb}", "pauses", pauses));
    service->is_draining = true;
    struct drain *drain = malloc(sizeof *drain);
    struct alarm *alarm = drain ? alarm_open(service->loop, look, drain) : NULL;
    if (!alarm) {
        free(drain);
        if (on_done) on_done(data);
        return;
    }
    uint64_t until_ms =
        fresh_now_ms(service->loop) + MIN(OR_DEFAULT(patience_ms, LONGEST_TIME_MS), LONGEST_TIME_MS);
    *drain = (struct drain){service, {0}, alarm, pauses, until_ms, on_done, data};
    list_append(&service->drains, &drain->in_service);
    alarm_set(alarm, 0);
}

void service_undrain(struct service *service) {
    struct list drains;
    service->is_draining = false;
    list_move(&service->drains, &drains);
    for (struct list *node; (node = list_pop(&drains));) finish(CONTAINER_OF(node, struct drain, in_service));
}
