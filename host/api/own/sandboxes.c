/* kiln's own routes for sandboxes: their sizes, times and use of resources. */
#include "host/api/cluster/node.h"
#include "host/api/creation.h"
#include "host/api/errand.h"
#include "host/api/fields.h"
#include "host/api/own/network.h"
#include "host/api/router.h"
#include "host/api/state.h"
#include "host/store/values.h"
#include "protocol/base/text.h"
#include <string.h>

#define SANDBOXES "/kiln/v1/sandboxes"

static json_t *describe(const struct call *call, const struct tenant *tenant) {
    static const char *const states[] = {
        [TENANT_RUNNING] = "running", [TENANT_PAUSED] = "paused", [TENANT_ENDED] = "ended"};
    const struct wishes *wishes = &tenant->wishes;
    bool has_end = tenant->ends_ms && tenant->state != TENANT_PAUSED;
    const struct member members[] = {
        {"id", json_string(tenant->id)},
        {"node", value_of_text(call->api->node ? call->api->node->name : NULL)},
        {"template", json_string(wishes->template)},
        {"state", json_string(states[tenant->state])},
        {"started", value_of_time(tenant->started_ms)},
        {"ends", has_end ? value_of_time(tenant->ends_ms) : json_null()},
        {"cpus", value_of_count(wishes->cpus)},
        {"memory_bytes", value_of_count(wishes->memory_bytes)},
        {"disk_bytes", value_of_count(wishes->disk_bytes)},
        {"soft_timeout_ms", value_of_count(wishes->soft_timeout_ms)},
        {"metadata", json_incref(wishes->metadata)},
        {"auto_pause", json_boolean(wishes->auto_pause)},
        {"auto_resume", json_boolean(wishes->auto_resume)},
        {"trace", json_boolean(wishes->traces)},
        {"private_ports", json_boolean(wishes->is_private)},
        {"volumes", json_incref(wishes->mounts)},
        {"origin", value_of_text(tenant->origin[0] ? tenant->origin : NULL)},
        {"end", tenant->state != TENANT_ENDED
                    ? json_null()
                    : json_pack("{ss so}", "reason", kiln_reason_name(tenant->reason), "message",
                                value_of_text(OR_DEFAULT(tenant->why, "")))},
    };
    return value_of_members(members, COUNT_OF(members));
}

static void on_created(struct call *call) {
    creation_check_wanted(call, call->order.tenant);
    call_reply(call, 201, describe(call, call->order.tenant));
}

static void create(struct call *call) {
    struct wishes wishes = {.lifetime_ms = service_default_lifetime_ms(call->service)};
    const char *template = NULL, *bridge = NULL, *devices = "";
    json_t *network = NULL, *mounts = NULL;
    bool is_cold = false;
    if (!READ_BODY(call, TEXT("template", &template), COUNT("cpus", &wishes.cpus),
                   COUNT("memory_bytes", &wishes.memory_bytes), COUNT("disk_bytes", &wishes.disk_bytes),
                   COUNT("lifetime_ms", &wishes.lifetime_ms),
                   COUNT_UP_TO(LONGEST_TIME_MS, "soft_timeout_ms", &wishes.soft_timeout_ms),
                   TEXTS("env", &wishes.env), TEXTS("metadata", &wishes.metadata),
                   FLAG("auto_pause", &wishes.auto_pause), FLAG("auto_resume", &wishes.auto_resume),
                   FLAG("trace", &wishes.traces), FLAG("cold", &is_cold), OBJECT("network", &network),
                   TEXT("bridge", &bridge), FLAG("private_ports", &wishes.is_private),
                   OBJECTS("volumes", &mounts), TEXT("devices", &devices)))
        return;
    if (text_format(wishes.devices, sizeof wishes.devices, "%s", devices) < 0) {
        call_fail(call, &(struct error){EINVAL, "the list of devices is too long", ""});
        return;
    }
    if (creation_read_mounts(call, mounts, &wishes) && own_read_network(call, network, bridge, &wishes))
        creation_order(call, template, &wishes, is_cold, on_created);
}

static void list(struct call *call) {
    json_t *sandboxes = json_array();
    LIST_EACH (struct tenant, tenant, &call->service->tenants, in_service)
        if (strcmp(tenant->owner, call->caller.owner) == 0 &&
            (tenant->state == TENANT_RUNNING || tenant->state == TENANT_PAUSED))
            json_array_append_new(sandboxes, describe(call, tenant));
    call_reply(call, 200, sandboxes);
}

static void get(struct call *call) {
    call_reply(call, 200, describe(call, call->tenant));
}

static void set_lifetime(struct call *call) {
    uint64_t lifetime_ms = UINT64_MAX;
    if (!READ_BODY(call, COUNT("lifetime_ms", &lifetime_ms)) ||
        !require(call, lifetime_ms != UINT64_MAX, "lifetime_ms") || !check_lifetime(call, &lifetime_ms))
        return;
    call_order(call, get)->lifetime_ms = lifetime_ms;
    order_extend(call->tenant, &call->order);
}

static void resume(struct call *call) {
    uint64_t lifetime_ms = tenant_next_lifetime_ms(call->tenant);
    bool is_cold = false;
    if (!READ_BODY(call, COUNT("lifetime_ms", &lifetime_ms), FLAG("cold", &is_cold)) ||
        !check_lifetime(call, &lifetime_ms))
        return;
    struct order *order = call_order(call, get);
    order->lifetime_ms = lifetime_ms;
    order->is_disk_only = is_cold;
    order_connect(call->tenant, order);
}

/* A client that is behind misses samples, as it wants the latest. */
static void on_stats(kiln_job *job, const struct kiln_stats *stats, void *data) {
    (void)job;
    if (call_unsent_bytes(data) > FULL_REPLY_BYTES) return;
    const struct member members[] = {
        {"time", value_of_time(time_now_ms())},
        {"uptime_ms", value_of_count(stats->uptime_ms)},
        {"cpus", value_of_count(stats->cpus)},
        {"cpu_ms", value_of_count(stats->cpu_ms)},
        {"cpu_percent", json_real(stats->cpu_percent)},
        {"memory_total_bytes", value_of_count(stats->memory_total_bytes)},
        {"memory_used_bytes", value_of_count(stats->memory_used_bytes)},
        {"memory_cache_bytes", value_of_count(stats->memory_cache_bytes)},
        {"disk_total_bytes", value_of_count(stats->disk_total_bytes)},
        {"disk_used_bytes", value_of_count(stats->disk_used_bytes)},
        {"read_bytes", value_of_count(stats->read_bytes)},
        {"written_bytes", value_of_count(stats->written_bytes)},
    };
    call_send(data, value_of_members(members, COUNT_OF(members)));
}

/* Every line is a sample, so a failure after the first can only cut the stream short. */
static void on_stats_failed(struct call *call, struct error *failure) {
    call->dialect = PLAIN;
    call_fail(call, failure);
}

static void watch_stats(struct call *call) {
    struct kiln_stats_options options = {.on_stats = on_stats};
    if (read_query(call, FIELDS(COUNT("interval_ms", &options.interval_ms))))
        errand_watch_stats(call, options,
                           (struct errand_plan){.then = call_end, .otherwise = on_stats_failed});
}

const struct route own_sandbox_routes[] = {
    {"POST", SANDBOXES, create, .access = FOR_KEYS, TAKES_JSON, .locus = NEW_SANDBOX},
    {"GET", SANDBOXES, list, .access = FOR_KEYS, .locus = ALL_SANDBOXES},
    {"GET", SANDBOXES "/*", get, .access = FOR_OWNER},
    {"POST", SANDBOXES "/*/lifetime", set_lifetime, .access = FOR_OWNER, TAKES_JSON},
    {"POST", SANDBOXES "/*/resume", resume, .access = FOR_OWNER, TAKES_JSON},
    {"GET", SANDBOXES "/*/network", own_get_network, .access = FOR_OWNER},
    {"PUT", SANDBOXES "/*/network", own_set_network, .access = FOR_OWNER, TAKES_JSON},
    {"PATCH", SANDBOXES "/*/network", own_amend_network, .access = FOR_OWNER, TAKES_JSON},
    {"GET", SANDBOXES "/*/stats", watch_stats, .access = FOR_OWNER, NEEDS_VM, LINES},
    {0},
};
