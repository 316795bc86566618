#include "host/service/lifecycle.h"

#include "host/service/budgets/ledger.h"
#include "host/service/gate.h"
#include "host/service/keepsakes.h"
#include "host/service/process.h"
#include "host/service/revising.h"
#include "host/service/volumes/catalogue.h"
#include "host/store/audit_trace.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

/* The lifetime proper begins when the sandbox is ready. */
#define START_ALLOWANCE_MS (10 * 60 * 1000ULL)
/* So that sampling does not compete with a sandbox's first commands, and short-lived ones are spared it. */
#define FIRST_SAMPLE_MS 2000
#define RETRY_MS 1000
#define LIFETIME_WORDS "it reached the end of its lifetime (timeout)"

static void on_alarm(void *data);

static void set_alarm(struct tenant *tenant, int64_t after_ms) {
    if (!tenant->alarm) tenant->alarm = alarm_open(tenant->service->loop, on_alarm, tenant);
    if (tenant->alarm) alarm_set(tenant->alarm, (uint64_t)MAX(after_ms, 0));
}

void lifecycle_set_lifetime(struct tenant *tenant, uint64_t lifetime_ms) {
    tenant->ends_ms = lifetime_ms ? time_now_ms() + (int64_t)lifetime_ms : 0;
    kiln_sandbox_set_lifetime(tenant->sandbox, lifetime_ms, NULL);
}

/* ---- Ending ---- */

static void on_settled(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct tenant *tenant = data;
    if (failure) service_note(tenant->service, "%s", failure->message);
    tenant_retire(tenant);
    if (!tenant->started_ms) tenant_forget(tenant);
    order_notice(tenant, AWAITS_SETTLING);
    tenant_release(tenant);
}

static void remove_document(void *data, const struct error *failure) {
    struct tenant *tenant = data;
    if (failure && failure->code != ENOENT) service_note(tenant->service, "%s", failure->message);
    clerk_remove(tenant->service->clerk, TENANT_KIND, tenant->id, on_settled, tenant);
}

/* The document goes last, so that a server which dies meanwhile leaves nothing that nobody owns. */
static void settle(struct tenant *tenant) {
    const struct metrics *metrics = &tenant->metrics;
    audit_end(tenant->service->clerk, tenant->id, 0,
              json_pack("{s{ss so so so}}", "result", "reason", kiln_reason_name(tenant->reason), "message",
                        value_of_text(tenant->why), "cpu_ms", value_of_count(metrics->cpu_ms),
                        "peak_memory_bytes", value_of_count(metrics->peak_memory_bytes)));
    if (tenant->started_ms) {
        tenant->service->counters.ends[MIN(tenant->reason, REASON_COUNT - 1)]++;
        tenant_announce(tenant, "sandbox.ended",
                        json_pack("{ss so}", "reason", kiln_reason_name(tenant->reason), "message",
                                  value_of_text(tenant->why)));
    }
    tenant_hold(tenant);
    if (tenant->has_paused)
        snapshot_remove_later(tenant->service, tenant->id, remove_document, tenant);
    else
        remove_document(tenant, NULL);
}

/* Only its adopter can kill a halted VM. One that writes a volume is first let run, to write that out. */
static void clear_away(struct tenant *tenant) {
    struct service *service = tenant->service;
    if (!tenant->is_halted) {
        settle(tenant);
        return;
    }
    struct kiln_sandbox_options options = lifecycle_options(tenant);
    tenant->is_halted = false;
    if (kiln_sandbox_adopt(service->broker, tenant->id, &options, &tenant->sandbox, NULL) < 0) {
        admission_give_back(&service->admission, tenant->room);
        settle(tenant);
        return;
    }
    tenant_hold(tenant);
    if (!tenant_writes_a_volume(tenant)) kiln_sandbox_kill(tenant->sandbox);
}

static void mark_ended(struct tenant *tenant, enum kiln_reason reason, const char *why) {
    tenant->state = TENANT_ENDED;
    tenant->reason = reason;
    tenant->why = strdup(why);
    tenant->ends_ms = MIN(OR_DEFAULT(tenant->ends_ms, INT64_MAX), time_now_ms());
    alarm_close(&tenant->alarm);
}

void lifecycle_end(struct tenant *tenant, enum kiln_reason reason, const char *why) {
    if (tenant->state == TENANT_ENDED) return;
    mark_ended(tenant, reason, why);
    if (tenant->sandbox)
        kiln_sandbox_kill(tenant->sandbox);
    else
        clear_away(tenant);
    if (tenant->order) order_withdraw(tenant->order);
}

static void mark_lost(struct tenant *tenant, enum kiln_reason reason, const kiln_error *cause) {
    char why[sizeof cause->message + 32];
    if (tenant->state == TENANT_ENDED) return;
    snprintf(why, sizeof why, "its VM was lost: %s", cause ? cause->message : "it powered off");
    mark_ended(tenant, reason, reason == KILN_LIFETIME ? LIFETIME_WORDS : why);
}

bool lifecycle_explains(struct tenant *tenant, const struct kiln_result *result, struct error *err) {
    /* Jobs hear of the end before their sandbox does, and their callers may ask about it at once. */
    bool is_vms_fault = result->reason == KILN_LIFETIME || result->reason == KILN_VM_LOST;
    if (is_vms_fault && !tenant->service->is_closing) mark_lost(tenant, result->reason, result->error);
    return (is_vms_fault || result->reason == KILN_CANCELLED) && tenant_check(tenant, err) < 0;
}

/* ---- Pausing ---- */

int64_t lifecycle_expiry_ms(const struct tenant *tenant) {
    uint64_t retention_ms = tenant->wishes.retention_ms;
    return tenant->state == TENANT_PAUSED && retention_ms ? tenant->ends_ms + (int64_t)retention_ms : 0;
}

void lifecycle_await_expiry(struct tenant *tenant) {
    if (tenant->state != TENANT_PAUSED) return;
    alarm_close(&tenant->alarm);
    if (lifecycle_expiry_ms(tenant)) set_alarm(tenant, lifecycle_expiry_ms(tenant) - time_now_ms());
}

void lifecycle_mark_paused(struct tenant *tenant, int64_t since_ms, bool has_memory) {
    tenant->state = TENANT_PAUSED;
    tenant->has_paused = true;
    tenant->has_memory = has_memory;
    tenant->ends_ms = since_ms;
    if (tenant->sandbox) kiln_sandbox_close(tenant->sandbox);
    lifecycle_await_expiry(tenant);
}

/* ---- The sandbox's callbacks ---- */

static void conclude_launch(struct tenant *tenant, const struct error *failure) {
    struct order *launcher = TAKE(tenant->launcher);
    if (launcher) launcher->on_launched(launcher, tenant, failure);
}

static void on_stored(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct tenant *tenant = data;
    struct error gone;
    /* Nobody may be given a sandbox that the next server would take for a stray. A resumed one is on file,
     * and its news can wait for the database. */
    if (failure && tenant->has_paused && tenant->state == TENANT_RUNNING) tenant_store(tenant, NULL, NULL);
    if (tenant->has_paused) failure = NULL;
    if (failure) lifecycle_end(tenant, KILN_FAILED, "it could not be put on file");
    conclude_launch(tenant, failure ?: tenant_check(tenant, &gone) < 0 ? &gone : NULL);
    tenant_release(tenant);
}

static void audit_birth(const struct tenant *tenant, const char *actor) {
    const struct wishes *wishes = &tenant->wishes;
    json_t *detail =
        json_pack("{ss ss sI sI sI sI sO so}", "template", wishes->template, "origin", tenant->origin, "cpus",
                  (json_int_t)wishes->cpus, "memory_bytes", (json_int_t)wishes->memory_bytes, "disk_bytes",
                  (json_int_t)wishes->disk_bytes, "lifetime_ms", (json_int_t)wishes->lifetime_ms, "metadata",
                  wishes->metadata, "network", licence_describe(wishes->licence, false));
    if (tenant->mounts[0].volume) json_object_set(detail, "volumes", wishes->mounts);
    audit_record(tenant->service->clerk,
                 &(struct audit_event){TENANT_KIND, tenant->owner, actor, tenant->id,
                                       .text = wishes->template, .detail = detail, .is_open = true});
}

static void put_on_file(struct tenant *tenant) {
    tenant->awaits_trace = false;
    if (tenant->state == TENANT_RUNNING && !tenant->service->is_closing) set_alarm(tenant, FIRST_SAMPLE_MS);
    tenant_store(tenant, on_stored, tenant_hold(tenant));
    ledger_store(tenant->service); /* so that the next server knows since when it has run */
}

static void on_tracing(void *data) {
    struct tenant *tenant = data;
    if (tenant->awaits_trace) put_on_file(tenant);
}

/* Returns whether it has begun to. */
static bool trace(struct tenant *tenant) {
    kiln_error cause;
    if (!tenant->wishes.traces) return false;
    if (audit_trace_then(tenant->service->clerk, tenant->sandbox, tenant->owner, on_tracing, tenant,
                         &cause) == 0)
        return true;
    service_note(tenant->service, "%s is not traced: %s", tenant->id, cause.message);
    return false;
}

static void conclude_adoption(void *data) {
    conclude_launch(data, NULL);
}

/* For one whose resume the last server died in. */
static void finish_resume(struct tenant *tenant) {
    lifecycle_set_lifetime(tenant, tenant->wishes.lifetime_ms);
    tenant_audit(tenant, "server", TENANT_KIND, "resume", NULL);
    tenant_announce(tenant, "sandbox.resumed", NULL);
    tenant_store(tenant, NULL, NULL);
}

static void on_ready(kiln_sandbox *sandbox, void *data) {
    struct tenant *tenant = data;
    bool is_new = !tenant->started_ms, is_adopted = tenant_awaits_adoption(tenant);
    bool was_going_on = tenant->is_going_on;
    if (tenant->state == TENANT_ENDED) {
        kiln_sandbox_kill(sandbox);
        return;
    }
    tenant->state = TENANT_RUNNING;
    tenant->is_halted = tenant->is_going_on = tenant->is_suspended = false;
    tenant->origin = kiln_sandbox_origin(sandbox);
    if (is_new) {
        tenant->started_ms = time_now_ms();
        tenant_set_mounts(tenant,
                          value_of_mounts(kiln_sandbox_mounts(sandbox))); /* a snapshot may bring some */
        audit_birth(tenant, tenant->launcher->actor);
        tenant_announce(tenant, "sandbox.created",
                        json_pack("{ss so so}", "origin", tenant->origin, "cpus",
                                  value_of_count(tenant->wishes.cpus), "memory_bytes",
                                  value_of_count(tenant->wishes.memory_bytes)));
    }
    processes_inherit(tenant, !is_new);
    if (is_adopted) {
        if (was_going_on) finish_resume(tenant);
        set_alarm(tenant, FIRST_SAMPLE_MS);
        trace(tenant);
        tenant_review(tenant, conclude_adoption, tenant);
        return;
    }
    lifecycle_set_lifetime(tenant, tenant->wishes.lifetime_ms);
    /* Its caller waits for the trace too, which would otherwise miss the first command. */
    tenant->awaits_trace = trace(tenant);
    if (tenant->awaits_trace)
        set_alarm(tenant, (int64_t)tenant->service->terms->grace_ms);
    else
        put_on_file(tenant);
}

static void on_lifetime(kiln_sandbox *sandbox, void *data) {
    (void)sandbox;
    order_auto_pause(data);
}

/* Only a VM that is known to be gone is given up. */
static void adopt_later(struct tenant *tenant, const kiln_error *cause) {
    if (tenant->failed_adoptions++ == 0)
        service_note(tenant->service, "%s could not be adopted yet: %s", tenant->id,
                     cause ? cause->message : "it ended");
    set_alarm(tenant, RETRY_MS * (int64_t)MIN(tenant->failed_adoptions - 1, 30));
}

static void on_end(kiln_sandbox *sandbox, const struct kiln_sandbox_end *end, void *data) {
    (void)sandbox;
    struct tenant *tenant = data;
    struct service *service = tenant->service;
    bool is_unadopted = tenant_awaits_adoption(tenant);
    /* Its keeper halts it again, since its guest has not greeted. */
    bool stays_halted = is_unadopted && tenant->is_going_on && end->error && end->error->code == ETIMEDOUT;
    tenant->is_halted |= stays_halted;
    tenant->is_going_on &= is_unadopted && !stays_halted;
    meter_stop(tenant);
    tenant->sandbox = NULL;
    custody_end(tenant);
    if (!tenant->is_halted) admission_give_back(&service->admission, tenant->room);
    for (struct list *node; (node = list_pop(&tenant->belongings));) {
        struct belonging *belonging = CONTAINER_OF(node, struct belonging, in_tenant);
        belonging->drop(belonging);
    }

    if (stays_halted)
        lifecycle_mark_paused(tenant, tenant->ends_ms, true);
    else if (!service->is_closing && is_unadopted)
        adopt_later(tenant, end->error);
    else if (!service->is_closing && tenant->state != TENANT_PAUSED)
        mark_lost(tenant, end->reason, end->error);
    else if (tenant->is_halted && tenant->state == TENANT_PAUSED && end->error && end->error->code == ENOENT)
        mark_ended(tenant, KILN_VM_LOST, HALT_LOST_WORDS);
    if (tenant->is_suspended && tenant->state == TENANT_PAUSED) tenant_store(tenant, NULL, NULL);
    if (tenant->state == TENANT_ENDED) clear_away(tenant);
    if (tenant->state == TENANT_ENDED && tenant->order) order_withdraw(tenant->order);

    struct error failure;
    if (end->error)
        error_import(&failure, end->error);
    else
        tenant_check(tenant, &failure);
    conclude_launch(tenant, &failure);
    order_notice(tenant, AWAITS_VM_END);
    tenant_release(tenant);
}

struct kiln_sandbox_options lifecycle_options(struct tenant *tenant) {
    return (struct kiln_sandbox_options){
        .size = sizeof(struct kiln_sandbox_options),
        .lifetime_ms = START_ALLOWANCE_MS,
        .grace_ms = tenant->service->terms->grace_ms,
        .flags = KILN_SANDBOX_DETACHED,
        .on_ready = on_ready,
        .on_lifetime = tenant->wishes.auto_pause ? on_lifetime : NULL,
        .on_end = on_end,
        .data = tenant,
        .bridge = licence_bridge(tenant->wishes.licence),
        .devices = tenant->wishes.devices[0] ? tenant->wishes.devices : NULL,
        /* A pause, a fork and an adoption bring their own. */
        .mounts = !tenant->started_ms && tenant->mounts[0].volume ? tenant->mounts : NULL,
        .volume_owner = tenant->owner,
    };
}

/* A request that went out before its secrets are there would be sent without them. So one that has some to
 * come gets its network with those, or from the review that finds them unusable. */
static void connect_vm(struct tenant *tenant) {
    json_auto_t *names = licence_secrets(tenant->wishes.licence);
    struct error err;
    if (json_object_size(names) && !tenant->custody.listing) return;
    if (custody_install(tenant, &err) < 0)
        tenant_review(tenant, NULL, NULL);
    else if (gate_apply(tenant, &err) < 0)
        service_note(tenant->service, "%s has no network: %s", tenant->id, err.message);
}

void lifecycle_launch(struct tenant *tenant, kiln_sandbox *sandbox, struct order *launcher) {
    struct error err;
    kiln_sandbox_set_data(sandbox, tenant_hold(tenant));
    tenant->sandbox = sandbox;
    tenant->launcher = launcher;
    tenant->room = tenant_room(tenant, 1);
    if (launcher) order_yield_places(launcher, 1);
    meter_start(tenant);
    if (!tenant->id[0] && tenant_enrol(tenant, kiln_sandbox_id(sandbox), &err) < 0)
        lifecycle_end(tenant, KILN_FAILED, err.message);
    else
        connect_vm(tenant);
}

void lifecycle_let_go(struct tenant *tenant) {
    alarm_close(&tenant->alarm);
    processes_cut_readers(tenant, &STOPPING_ERROR);
    if (tenant->sandbox) kiln_sandbox_close(tenant->sandbox);
    tenant_forget(tenant);
}

/* ---- Moving between nodes ---- */

void lifecycle_take_over(struct tenant *tenant, const char *node, bool has_memory) {
    custody_recall_masks(tenant);
    tenant->origin = "moved";
    tenant->moves++;
    audit_birth(tenant, node);
    lifecycle_mark_paused(tenant, tenant->ends_ms, has_memory);
    tenant_announce(tenant, "sandbox.moved", json_pack("{ss}", "from", node));
}

struct parting {
    struct tenant *tenant;
    removal_done *done;
    void *data;
};

static void on_pause_removed(void *data, const struct error *failure) {
    AUTO_FREE struct parting *parting = data;
    if (failure) service_note(parting->tenant->service, "%s", failure->message);
    parting->done(parting->data, NULL);
}

static void remove_pause(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct parting *parting = data;
    if (failure)
        on_pause_removed(parting, failure);
    else
        snapshot_remove_later(parting->tenant->service, parting->tenant->id, on_pause_removed, parting);
}

/* The document goes first, or a server that died meanwhile would report the sandbox as lost. */
void lifecycle_hand_over(struct tenant *tenant, const char *node, removal_done *done, void *data) {
    struct parting *parting = malloc(sizeof *parting);
    char why[128];
    if (!parting) return done(data, &NO_MEMORY);
    *parting = (struct parting){tenant, done, data};
    snprintf(why, sizeof why, "it has moved to the node %s", node);
    audit_end(tenant->service->clerk, tenant->id, 0,
              json_pack("{s{ss ss}}", "result", "reason", "moved", "message", why));
    mark_ended(tenant, KILN_CANCELLED, why);
    tenant_forget(tenant);
    tenant_retire(tenant);
    clerk_remove(tenant->service->clerk, TENANT_KIND, tenant->id, remove_pause, parting);
}

/* ---- Adoption ---- */

void lifecycle_miss_vm(struct tenant *tenant, int64_t paused_ms) {
    meter_miss(tenant, tenant->has_paused ? paused_ms : tenant->ends_ms);
    if (tenant->has_paused)
        lifecycle_mark_paused(tenant, paused_ms, tenant->has_memory);
    else if (tenant->is_going_on)
        lifecycle_end(tenant, KILN_VM_LOST, HALT_LOST_WORDS);
    else if (tenant->ends_ms && tenant->ends_ms <= time_now_ms() && !tenant->wishes.auto_pause)
        lifecycle_end(tenant, KILN_LIFETIME, LIFETIME_WORDS);
    else
        lifecycle_end(tenant, KILN_VM_LOST, "its VM was lost while the server was down");
}

void lifecycle_find_halted(struct tenant *tenant, bool is_there) {
    tenant->is_halted = is_there;
    if (is_there) {
        tenant->room = tenant_room(tenant, 1);
        admission_take(&tenant->service->admission, tenant->room);
        lifecycle_mark_paused(tenant, tenant->ends_ms, true);
    } else {
        lifecycle_end(tenant, KILN_VM_LOST, HALT_LOST_WORDS);
    }
}

/* A keeper that was slow to finish a pause has left it only since the snapshots were listed. */
static void look_for_pause(struct tenant *tenant) {
    struct kiln_sandbox_options whole = {sizeof whole, .snapshot = tenant->id, .flags = KILN_SANDBOX_RESUME};
    kiln_error cause = {0};
    if (tenant->has_paused) return;
    tenant->has_memory = kiln_sandbox_measure(tenant->service->broker, &whole, &cause) == 0;
    tenant->has_paused = cause.code != ENOENT;
}

bool lifecycle_adopt(struct tenant *tenant, struct order *launcher) {
    struct kiln_sandbox_options options = lifecycle_options(tenant);
    kiln_sandbox *sandbox;
    kiln_error cause;
    options.lifetime_ms = 0;
    if (kiln_sandbox_adopt(tenant->service->broker, tenant->id, &options, &sandbox, &cause) == 0) {
        admission_take(&tenant->service->admission, tenant_room(tenant, 1));
        lifecycle_launch(tenant, sandbox, launcher);
    } else if (cause.code == ENOENT) {
        look_for_pause(tenant);
        lifecycle_miss_vm(tenant, time_now_ms());
    } else {
        adopt_later(tenant, &cause);
    }
    return tenant->sandbox;
}

static void on_alarm(void *data) {
    struct tenant *tenant = data;
    if (tenant->state == TENANT_STARTING)
        lifecycle_adopt(tenant, NULL);
    else if (tenant->awaits_trace)
        put_on_file(tenant);
    else if (tenant->state == TENANT_RUNNING && !tenant->is_pausing)
        metrics_watch(&tenant->metrics, tenant->sandbox);
    else if (tenant->state == TENANT_PAUSED && tenant->order)
        set_alarm(tenant, RETRY_MS);
    else if (tenant->state == TENANT_PAUSED)
        lifecycle_end(tenant, KILN_LIFETIME, "it was paused for longer than its retention");
}
