#include "host/service/budgets/meter.h"

#include "host/service/budgets/state.h"
#include "host/service/order.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define TICK_MS 1000
#define IDLE_TICK_MS 30000 /* for the VMs in pools, whose wait is not charged to whoever gets them */

/* ---- Reading ---- */

static struct kiln_usage usage_of(const struct tenant *tenant) {
    struct kiln_usage usage = {.size = sizeof usage};
    kiln_sandbox_usage(tenant->sandbox, &usage);
    return usage;
}

static void charge_memory(struct tenant *tenant, int64_t until_ms) {
    int64_t since_ms = tenant->meter.read_ms;
    ledger_charge(tenant->service, tenant->key, MEMORY_GIB_HOURS,
                  gib_hours_of(tenant->wishes.memory_bytes, until_ms - since_ms), since_ms, until_ms);
    tenant->meter.read_ms = until_ms;
}

/* The CPU time of an adopted VM is 0 until the first survey, and then has all since the VM's start. */
static void read_meter(struct tenant *tenant) {
    struct meter *meter = &tenant->meter;
    struct kiln_usage usage = usage_of(tenant);
    int64_t now_ms = time_now_ms();
    if (usage.vm && usage.vm != meter->vm) {
        meter->vm = usage.vm;
        meter->cpu_ms = 0;
    }
    if (usage.cpu_ms && usage.cpu_ms >= meter->cpu_ms) {
        ledger_charge(tenant->service, tenant->key, CPU_SECONDS,
                      (double)(usage.cpu_ms - meter->cpu_ms) / 1000, meter->cpu_read_ms, now_ms);
        meter->cpu_ms = usage.cpu_ms;
        meter->cpu_read_ms = now_ms;
    }
    ledger_charge(tenant->service, tenant->key, EGRESS_BYTES, (double)(usage.sent_bytes - meter->sent_bytes),
                  now_ms, now_ms);
    meter->sent_bytes = usage.sent_bytes;
    charge_memory(tenant, now_ms);
}

void meters_read(struct service *service) {
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service)
        if (tenant->meter.is_running) read_meter(tenant);
}

/* ---- Each second ---- */

static void enforce(struct service *service) {
    json_auto_t *verdicts = json_object();
    struct error unused;
    ledger_refresh_budgets(service);
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service) {
        if (!tenant->meter.is_running) continue;
        if (!json_object_get(verdicts, tenant->key)) {
            ledger_review(service, tenant->key, tenant->owner);
            json_object_set_new(verdicts, tenant->key,
                                json_boolean(ledger_check_day(service, tenant->key, &unused) < 0));
        }
        if (json_is_true(json_object_get(verdicts, tenant->key))) order_suspend(tenant, "budget");
    }
}

static void on_surveyed(void *data) {
    struct service *service = data;
    struct ledger *ledger = service->ledger;
    ledger->is_surveying = false;
    if (!ledger->is_closed) {
        meters_read(service);
        enforce(service);
        if (ledger->store_due_ms && ledger->store_due_ms <= uv_now(service->loop)) ledger_store(service);
        ledger->is_idle = json_object_size(ledger->running) == 0 && !ledger->store_due_ms;
        alarm_set(ledger->tick, ledger->is_idle ? IDLE_TICK_MS : TICK_MS);
    }
    service_release(service);
}

static void on_tick(void *data) {
    struct service *service = data;
    if (service->ledger->is_surveying) return;
    service->ledger->is_surveying = true;
    service_hold(service);
    if (kiln_broker_survey(service->broker, on_surveyed, service, NULL) < 0) on_surveyed(service);
}

void meters_wake(struct service *service) {
    struct ledger *ledger = service->ledger;
    if (ledger->tick && ledger->is_idle) alarm_set(ledger->tick, TICK_MS);
    ledger->is_idle = false;
}

/* ---- As VMs come and go ---- */

void meter_start(struct tenant *tenant) {
    struct service *service = tenant->service;
    struct meter *meter = &tenant->meter;
    struct kiln_usage usage = usage_of(tenant);
    int64_t now_ms = time_now_ms();
    if (strcmp(OR_DEFAULT(kiln_sandbox_origin(tenant->sandbox), ""), "adopted") != 0)
        *meter = (struct meter){usage.vm, .cpu_ms = usage.cpu_ms};
    else if (!meter->vm && !meter->cpu_read_ms)
        meter->cpu_read_ms = tenant->started_ms; /* nothing is on file of this VM */
    meter->read_ms = OR_DEFAULT(meter->read_ms, now_ms);
    meter->cpu_read_ms = OR_DEFAULT(meter->cpu_read_ms, now_ms);
    meter->sent_bytes = usage.sent_bytes;
    meter->is_running = true;
    ledger_count(service, tenant->key, 1);
    meters_wake(service);
}

void meter_stop(struct tenant *tenant) {
    struct meter *meter = &tenant->meter;
    if (!meter->is_running) return;
    read_meter(tenant);
    ledger_review(tenant->service, tenant->key, tenant->owner);
    ledger_count(tenant->service, tenant->key, -1);
    meter->is_running = false;
    if (tenant->is_halted)
        *meter = (struct meter){meter->vm, .cpu_ms = meter->cpu_ms};
    else if (!tenant_awaits_adoption(tenant))
        *meter = (struct meter){0};
    ledger_store(tenant->service);
}

/* A reboot of the host since the last reading may have ended it long before. */
void meter_miss(struct tenant *tenant, int64_t until_ms) {
    double uptime_s = 0;
    int64_t now_ms = time_now_ms(), read_ms = tenant->meter.read_ms;
    uv_uptime(&uptime_s);
    if (read_ms && until_ms <= now_ms && (double)(now_ms - read_ms) / 1000 <= uptime_s)
        charge_memory(tenant, until_ms);
    tenant->meter = (struct meter){0};
    if (read_ms) ledger_store(tenant->service);
}

/* ---- From one server to the next ---- */

json_t *meters_describe(struct service *service) {
    json_t *meters = json_object();
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service) {
        const struct meter *meter = &tenant->meter;
        if (!meter->vm && !meter->read_ms) continue;
        if (json_object_set_new(meters, tenant->id,
                                json_pack("[IIII]", (json_int_t)meter->vm, (json_int_t)meter->cpu_ms,
                                          (json_int_t)meter->read_ms, (json_int_t)meter->cpu_read_ms)) == 0)
            continue;
        json_decref(meters);
        return NULL;
    }
    return meters;
}

void meter_recall(struct tenant *tenant) {
    json_t *recalled = json_object_get(tenant->service->ledger->recalled, tenant->id);
    json_int_t vm, cpu_ms, read_ms, cpu_read_ms;
    if (!recalled || json_unpack(recalled, "[IIII]", &vm, &cpu_ms, &read_ms, &cpu_read_ms) < 0) return;
    tenant->meter = (struct meter){(uint64_t)vm, .cpu_ms = (uint64_t)cpu_ms};
    if (tenant->is_halted) return;
    tenant->meter.read_ms = read_ms;
    tenant->meter.cpu_read_ms = cpu_read_ms;
}

void meters_begin(struct service *service) {
    struct ledger *ledger = service->ledger;
    json_decref(TAKE(ledger->recalled));
    ledger->tick = alarm_open(service->loop, on_tick, service);
    if (ledger->tick)
        alarm_set(ledger->tick, 0);
    else
        service_note(service, "warning: budgets are not enforced: out of memory");
}
