#include "host/service/budgets/build_meter.h"

#include "host/service/budgets/state.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/family.h"

struct build_meter {
    struct service *service;
    char key[KEY_NAME_BYTES + 1], owner[KEY_NAME_BYTES + 1];
    pid_t builder;
    uint64_t memory_bytes, cpu_ms;
    int64_t read_ms;

    uv_work_t work;
    uint64_t found_cpu_ms; /* the thread's */
    bool is_looking, is_closed;
};

struct build_meter *build_meter_open(struct service *service, const char *key, const char *owner,
                                     pid_t builder, uint64_t memory_bytes) {
    struct build_meter *meter = malloc(sizeof *meter);
    if (!meter) return NULL;
    *meter = (struct build_meter){service, .builder = builder, .memory_bytes = memory_bytes,
                                  .read_ms = time_now_ms()};
    snprintf(meter->key, sizeof meter->key, "%s", key);
    snprintf(meter->owner, sizeof meter->owner, "%s", owner);
    service_hold(service);
    return meter;
}

static void charge(struct build_meter *meter, enum measure measure, double amount) {
    int64_t now_ms = time_now_ms();
    ledger_charge(meter->service, meter->key, measure, amount, now_ms, now_ms);
    ledger_review(meter->service, meter->key, meter->owner);
}

static void charge_memory(struct build_meter *meter) {
    int64_t since_ms = meter->read_ms;
    meter->read_ms = time_now_ms();
    charge(meter, MEMORY_GIB_HOURS, gib_hours_of(meter->memory_bytes, meter->read_ms - since_ms));
}

static void free_if_done(struct build_meter *meter) {
    struct service *service = meter->service;
    if (!meter->is_closed || meter->is_looking) return;
    free(meter);
    service_release(service);
}

static void look(uv_work_t *work) {
    struct build_meter *meter = CONTAINER_OF(work, struct build_meter, work);
    AUTO(family_free) struct family family;
    if (family_read(&family) == 0) meter->found_cpu_ms = family_cpu_below_ms(&family, meter->builder);
}

static void on_looked(uv_work_t *work, int status) {
    (void)status;
    struct build_meter *meter = CONTAINER_OF(work, struct build_meter, work);
    uint64_t cpu_ms = MAX(meter->cpu_ms, meter->found_cpu_ms);
    charge(meter, CPU_SECONDS, (double)(cpu_ms - meter->cpu_ms) / 1000);
    meter->cpu_ms = cpu_ms;
    meter->is_looking = false;
    free_if_done(meter);
}

void build_meter_read(struct build_meter *meter) {
    if (!meter) return;
    ledger_refresh_budgets(meter->service);
    charge_memory(meter);
    if (!meter->is_looking)
        meter->is_looking = uv_queue_work(meter->service->loop, &meter->work, look, on_looked) == 0;
}

void build_meter_add_egress(struct build_meter *meter, uint64_t sent_bytes) {
    if (meter) charge(meter, EGRESS_BYTES, (double)sent_bytes);
}

void build_meter_close(struct build_meter *meter) {
    if (!meter) return;
    charge_memory(meter);
    meter->is_closed = true;
    free_if_done(meter);
}
