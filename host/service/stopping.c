/* The orders that say when a VM stops: extend, retain, pause and kill. */
#include "host/service/lifecycle.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"

#define PAUSE_RETRY_MS 30000
#define CLOCK_SLACK_MS 100

static void extend(struct order *order) {
    struct tenant *tenant = order->tenant;
    if (!order_needs_running(order)) return;
    lifecycle_set_lifetime(tenant, order->lifetime_ms);
    tenant_audit(tenant, order->actor, TENANT_KIND, "extend",
                 json_pack("{sI}", "lifetime_ms", (json_int_t)order->lifetime_ms));
    order_store(order);
}

void order_extend(struct tenant *tenant, struct order *order) {
    order_place(tenant, order, extend);
}

static void retain(struct order *order) {
    struct tenant *tenant = order->tenant;
    if (tenant->state != TENANT_PAUSED && !order_needs_running(order)) return;
    tenant->wishes.retention_ms = order->lifetime_ms;
    lifecycle_await_expiry(tenant);
    order_store(order);
}

void order_retain(struct tenant *tenant, struct order *order) {
    order_place(tenant, order, retain);
}

/* ---- Pause. The handle is closed afterwards, so that a pause is the same before a restart and after. ----
 */

static void conclude_pause(struct order *order, bool has_memory) {
    struct tenant *tenant = order->tenant;
    json_t *detail = json_pack("{sb}", "has_memory", has_memory);
    if (tenant->is_halted) json_object_set_new(detail, "halted", json_true());
    tenant_audit(tenant, order->actor, TENANT_KIND, "pause", detail);
    tenant_announce(
        tenant, "sandbox.paused",
        json_pack("{ss? sb sb}", "by", order->actor, "has_memory", has_memory, "halted", tenant->is_halted));
    tenant->service->counters.pauses++;
    tenant->is_suspended = order->is_suspension;
    order->awaited = AWAITS_VM_END;
    lifecycle_mark_paused(tenant, time_now_ms(), has_memory);
}

static void on_paused(kiln_sandbox *sandbox, const struct kiln_snapshot *snapshot, const kiln_error *error,
                      void *data) {
    (void)sandbox;
    struct order *order = data;
    struct tenant *tenant = order->tenant;
    tenant->is_pausing = false;
    if (error)
        order_fail(order, error);
    else if (order_needs_running(order))
        conclude_pause(order, snapshot->has_memory);
}

static void pause_tenant(struct order *order) {
    struct tenant *tenant = order->tenant;
    struct error err;
    kiln_error cause;
    if (!order_needs_running(order)) return;
    if (admission_check_disk(&tenant->service->admission, &err) < 0)
        order_finish(order, &err);
    else if ((order->is_disk_only ? kiln_sandbox_save_disk(tenant->sandbox, NULL, on_paused, order, &cause)
                                  : kiln_sandbox_pause(tenant->sandbox, on_paused, order, &cause)) < 0)
        order_fail(order, &cause);
    else
        tenant->is_pausing = tenant->has_paused = true;
}

void order_pause(struct tenant *tenant, struct order *order) {
    order_place(tenant, order, pause_tenant);
}

/* Its owner asked for it to be kept, so one that cannot be paused runs on until it can. */
static void try_again_later(struct tenant *tenant, const char *cause) {
    if (tenant->state != TENANT_RUNNING || tenant->service->is_closing) return;
    service_note(tenant->service, "%s runs on past its lifetime, as it could not be paused: %s", tenant->id,
                 cause);
    lifecycle_set_lifetime(tenant, PAUSE_RETRY_MS);
}

static void on_auto_paused(struct order *order, const struct error *failure) {
    if (failure) try_again_later(order->tenant, failure->message);
    free(order);
}

/* An order ahead of this one may have given it more time. */
static void pause_if_due(struct order *order) {
    int64_t ends_ms = order->tenant->ends_ms, left_ms = ends_ms - time_now_ms();
    if (!order_needs_running(order)) return;
    if (ends_ms && left_ms <= CLOCK_SLACK_MS) {
        pause_tenant(order);
        return;
    }
    if (ends_ms) lifecycle_set_lifetime(order->tenant, (uint64_t)left_ms);
    order_finish(order, NULL);
}

void order_auto_pause(struct tenant *tenant) {
    struct order *order = malloc(sizeof *order);
    if (!order) {
        try_again_later(tenant, "out of memory");
        return;
    }
    *order = (struct order){on_auto_paused, "lifetime", .is_disk_only = tenant->wishes.auto_pauses_disk_only};
    order_place(tenant, order, pause_if_due);
}

/* ---- Suspend ---- */

static void halt(struct order *order) {
    kiln_error cause;
    if (!order_needs_running(order)) return;
    if (kiln_sandbox_halt(order->tenant->sandbox, &cause) < 0) {
        order_fail(order, &cause);
        return;
    }
    order->tenant->is_halted = true;
    conclude_pause(order, true);
}

static void on_suspended(struct order *order, const struct error *failure) {
    (void)failure;
    order->tenant->is_suspending = false;
    free(order);
}

static void on_pause_tried(struct order *order, const struct error *failure) {
    struct tenant *tenant = order->tenant;
    if (!failure || tenant->state != TENANT_RUNNING || tenant->service->is_closing) {
        on_suspended(order, failure);
        return;
    }
    if (failure->code != ENOTSUP)
        service_note(tenant->service, "%s is halted, as it could not be paused: %s", tenant->id,
                     failure->message);
    *order = (struct order){on_suspended, .actor = order->actor, .is_suspension = true};
    order_place(tenant, order, halt);
}

void order_suspend(struct tenant *tenant, const char *actor) {
    if (tenant->state != TENANT_RUNNING || tenant->launcher || tenant->is_suspending) return;
    struct order *order = malloc(sizeof *order);
    if (!order) return;
    *order = (struct order){on_pause_tried, .actor = actor, .is_suspension = true};
    tenant->is_suspending = true;
    order_place(tenant, order, pause_tenant);
}

/* ---- Kill ---- */

static void await_settling(struct order *order) {
    if (order->tenant->is_settled)
        order_finish(order, NULL);
    else
        order->awaited = AWAITS_SETTLING;
}

void order_kill(struct tenant *tenant, struct order *order) {
    tenant_audit(tenant, order->actor, TENANT_KIND, "kill", NULL);
    lifecycle_end(tenant, KILN_CANCELLED, "it was killed");
    order_place(tenant, order, await_settling);
}
