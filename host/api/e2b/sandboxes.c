/* E2B's routes for a sandbox's life. Those under /v2 are the second generation. */
#include "host/api/creation.h"
#include "host/api/e2b/network.h"
#include "host/api/e2b/shapes.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/service/lifecycle.h"
#include "host/store/values.h"
#include "protocol/base/text.h"

#define FIRST_GENERATION_LIFETIME_MS 15000

static uint64_t lifetime_ms_of(const struct call *call, uint64_t timeout_s) {
    return timeout_s ? timeout_s * 1000 : service_default_lifetime_ms(call->service);
}

/* ---- Create ---- */

static void on_created(struct call *call) {
    creation_check_wanted(call, call->order.tenant);
    call_reply(call, 201, e2b_sandbox(call, call->order.tenant));
}

static void create(struct call *call) {
    struct wishes wishes = {0};
    const char *template = NULL;
    uint64_t timeout_s = 0, memory_mib = 0, retention_s = 0;
    bool is_secure, wants_internet, pauses_memory = true;
    json_t *network = NULL, *auto_resume = NULL, *mounts = NULL;
    if (!READ_BODY(call, TEXT("templateID", &template), COUNT("timeout", &timeout_s),
                   COUNT("cpuCount", &wishes.cpus), COUNT("memoryMB", &memory_mib),
                   TEXTS("envVars", &wishes.env), TEXTS("metadata", &wishes.metadata),
                   FLAG("autoPause", &wishes.auto_pause), FLAG("autoPauseMemory", &pauses_memory),
                   OBJECT("autoResume", &auto_resume), COUNT("pausedRetentionSeconds", &retention_s),
                   FLAG("secure", &is_secure), FLAG("allow_internet_access", &wants_internet),
                   OBJECT("network", &network), OBJECTS("volumeMounts", &mounts)) ||
        !read_object(call, auto_resume, FIELDS(FLAG("enabled", &wishes.auto_resume))) ||
        !creation_read_mounts(call, mounts, &wishes) || !e2b_read_network(call, network, &wishes))
        return;
    wishes.lifetime_ms = lifetime_ms_of(call, timeout_s);
    if (!timeout_s && !text_starts_with(call->route->path, "/v2/"))
        wishes.lifetime_ms = MIN(wishes.lifetime_ms, FIRST_GENERATION_LIFETIME_MS);
    wishes.memory_bytes = memory_mib * MIB;
    wishes.retention_ms = retention_s * 1000;
    wishes.auto_pauses_disk_only = !pauses_memory;
    creation_order(call, template, &wishes, false, on_created);
}

/* ---- Looking at one, and its times ---- */

/* A paused one counts. */
static bool check_there(struct call *call) {
    struct error err;
    if (tenant_check(call->tenant, &err) == 0 || err.code == ESANDBOX_PAUSED) return true;
    call_fail(call, &err);
    return false;
}

static void describe(struct call *call) {
    if (check_there(call)) call_reply(call, 200, e2b_sandbox_detail(call, call->tenant));
}

static void check_health(struct call *call) {
    struct error err;
    if (tenant_check(call->tenant, &err) == 0)
        call_confirm(call);
    else
        call_fail(call, &err);
}

static void set_timeout(struct call *call) {
    uint64_t timeout_s = UINT64_MAX;
    if (!READ_BODY(call, COUNT("timeout", &timeout_s)) || !require(call, timeout_s != UINT64_MAX, "timeout"))
        return;
    uint64_t lifetime_ms = MAX(timeout_s * 1000, 1);
    if (!check_lifetime(call, &lifetime_ms)) return;
    call_order(call, call_confirm)->lifetime_ms = lifetime_ms;
    order_extend(call->tenant, &call->order);
}

static void refresh(struct call *call) {
    uint64_t duration_s = 0;
    if (!READ_BODY(call, COUNT("duration", &duration_s))) return;
    uint64_t lifetime_ms = OR_DEFAULT(duration_s * 1000, FIRST_GENERATION_LIFETIME_MS);
    if (!check_lifetime(call, &lifetime_ms)) return;
    struct order *order = call_order(call, call_confirm);
    order->lifetime_ms = lifetime_ms;
    order->only_extends = true;
    order_connect(call->tenant, order);
}

static void set_retention(struct call *call) {
    uint64_t retention_s = 0;
    if (!READ_BODY(call, COUNT("pausedRetentionSeconds", &retention_s))) return;
    call_order(call, call_confirm)->lifetime_ms = retention_s * 1000;
    order_retain(call->tenant, &call->order);
}

static void kill_sandbox(struct call *call) {
    if (check_there(call)) order_kill(call->tenant, call_order(call, call_confirm));
}

/* ---- Pause and resume ---- */

static void on_paused_strictly(struct call *call) {
    if (call->tenant->has_memory || call->order.is_disk_only)
        call_confirm(call);
    else
        call_refuse(call, EIO,
                    "the sandbox is paused, but its guest did not answer, so only its files were kept");
}

static void pause_sandbox(struct call *call) {
    bool keeps_memory = true, is_strict = false;
    if (!READ_BODY(call, FLAG("memory", &keeps_memory), FLAG("requireHealthyGuest", &is_strict))) return;
    call_order(call, is_strict ? on_paused_strictly : call_confirm)->is_disk_only = !keeps_memory;
    order_pause(call->tenant, &call->order);
}

static void on_connected(struct call *call) {
    call_reply(call, call->order.has_resumed ? 201 : 200, e2b_sandbox(call, call->tenant));
}

static void connect_to(struct call *call) {
    uint64_t timeout_s = 0, cpus = 0, memory_mib = 0;
    bool keeps_memory = true, auto_pause = false;
    if (!READ_BODY(call, COUNT("timeout", &timeout_s), FLAG("memory", &keeps_memory),
                   COUNT("cpuCount", &cpus), COUNT("memoryMB", &memory_mib), FLAG("autoPause", &auto_pause)))
        return;
    uint64_t lifetime_ms = lifetime_ms_of(call, timeout_s);
    if (!check_lifetime(call, &lifetime_ms)) return;
    struct order *order = call_order(call, on_connected);
    order->lifetime_ms = lifetime_ms;
    order->is_disk_only = !keeps_memory;
    order->cpus = cpus;
    order->memory_bytes = memory_mib * MIB;
    order->sets_auto_pause = auto_pause;
    order_connect(call->tenant, order);
}

static void resume(struct call *call) {
    if (call->tenant->state == TENANT_RUNNING && !call->tenant->is_pausing)
        call_refuse(call, EBUSY, "the sandbox %s is already running", call->tenant->id);
    else
        connect_to(call);
}

/* ---- Snapshots and forks ---- */

static void on_snapshot(struct call *call) {
    call_reply(call, 201, e2b_snapshot(call->order.keepsake));
}

static void snapshot(struct call *call) {
    const char *name = NULL;
    bool keeps_memory = true;
    if (!READ_BODY(call, TEXT("name", &name), FLAG("memory", &keeps_memory))) return;
    struct order *order = call_order(call, on_snapshot);
    order->name = name;
    order->is_disk_only = !keeps_memory || tenant_writes_a_volume(call->tenant); /* as the library would */
    order_snapshot(call->tenant, order);
}

static void on_forked(struct call *call) {
    json_t *results = json_array();
    for (size_t i = 0; i < call->order.count; i++) {
        const struct outcome_of_fork *fork = &call->order.forks[i];
        creation_check_wanted(call, fork->copy);
        json_array_append_new(results, fork->failure
                                           ? json_pack("{s{si so}}", "error", "code", 500, "message",
                                                       value_of_text(fork->failure))
                                           : json_pack("{so}", "sandbox", e2b_sandbox(call, fork->copy)));
    }
    call_reply(call, 201, results);
}

static void fork_sandbox(struct call *call) {
    uint64_t count = 1, timeout_s = 0;
    if (!READ_BODY(call, COUNT_UP_TO(MAX_FORKS, "count", &count), COUNT("timeout", &timeout_s)) ||
        !require(call, count > 0, "a count of at least 1"))
        return;
    uint64_t lifetime_ms = lifetime_ms_of(call, timeout_s);
    if (!check_lifetime(call, &lifetime_ms)) return;
    struct order *order = call_order(call, on_forked);
    order->lifetime_ms = lifetime_ms;
    order->count = count;
    order_fork(call->tenant, order);
}

const struct route e2b_sandbox_routes[] = {
    {"POST", "/sandboxes", create, .access = FOR_KEYS, TAKES_JSON, .locus = NEW_SANDBOX},
    {"POST", "/v2/sandboxes", create, .access = FOR_KEYS, TAKES_JSON, .locus = NEW_SANDBOX},
    {"GET", "/sandboxes/*", describe, .access = FOR_OWNER},
    {"DELETE", "/sandboxes/*", kill_sandbox, .access = FOR_OWNER},
    {"POST", "/sandboxes/*/timeout", set_timeout, .access = FOR_OWNER, TAKES_JSON},
    {"POST", "/sandboxes/*/refreshes", refresh, .access = FOR_OWNER, TAKES_JSON},
    {"PUT", "/sandboxes/*/paused-retention", set_retention, .access = FOR_OWNER, TAKES_JSON},
    {"PUT", "/sandboxes/*/network", e2b_update_network, .access = FOR_OWNER, TAKES_JSON},
    {"POST", "/sandboxes/*/pause", pause_sandbox, .access = FOR_OWNER, TAKES_JSON},
    {"POST", "/sandboxes/*/resume", resume, .access = FOR_OWNER, TAKES_JSON},
    {"POST", "/sandboxes/*/connect", connect_to, .access = FOR_OWNER, TAKES_JSON},
    {"POST", "/v2/sandboxes/*/connect", connect_to, .access = FOR_OWNER, TAKES_JSON},
    {"POST", "/sandboxes/*/snapshots", snapshot, .access = FOR_OWNER, TAKES_JSON},
    {"POST", "/sandboxes/*/fork", fork_sandbox, .access = FOR_OWNER, TAKES_JSON},
    {"GET", "/health", check_health, .access = FOR_TOKEN},
    {0},
};
