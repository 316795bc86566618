/* kiln's own routes about the server: its health, its load, its audit log and its description. */
#include "host/api/access.h"
#include "host/api/cluster/node.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/api/state.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>
#include <unistd.h>

__asm__(".pushsection .rodata\n"
        "openapi_text: .incbin \"docs/openapi.json\"\n"
        ".byte 0\n"
        ".popsection");
extern const char openapi_text[] __attribute__((visibility("hidden")));

static void check_health(struct call *call) {
    call_reply(call, 200, json_pack("{ss}", "status", "ok"));
}

static void describe_routes(struct call *call) {
    call_reply_bytes(call, 200, HTTP_HEADERS({"Content-Type", "application/json"}),
                     bytes_of_text(openapi_text));
}

static json_t *describe_template(const struct served_template *template) {
    const struct kiln_sandbox_options *options = &template->options;
    const struct kiln_pool_status *pool = &template->status;
    return json_pack("{ss so so so s{so so so}}", "name", options->image, "cpus",
                     value_of_count(options->cpus), "memory_bytes", value_of_count(options->memory_bytes),
                     "disk_bytes", value_of_count(options->disk_bytes), "pool", "ready",
                     value_of_count(pool->ready), "starting", value_of_count(pool->starting), "target",
                     value_of_count(pool->target));
}

static void report_status(struct call *call) {
    struct service *service = call->service;
    uint64_t counts[TENANT_ENDED + 1] = {0};
    json_t *templates = json_array();
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service) counts[tenant->state]++;
    for (size_t i = 0; i < service->terms->template_count; i++)
        if (!service->templates[i].is_missing)
            json_array_append_new(templates, describe_template(&service->templates[i]));
    const struct member members[] = {
        {"version", json_string(KILN_VERSION)},
        {"pid", json_integer(getpid())},
        {"running", value_of_count(counts[TENANT_RUNNING])},
        {"paused", value_of_count(counts[TENANT_PAUSED])},
        {"queued", value_of_count(service->admission.waiting)},
        {"capacity", value_of_room(service->admission.capacity)},
        {"used", value_of_room(service->admission.used)},
        {"templates", templates},
    };
    call_reply(call, 200, value_of_members(members, COUNT_OF(members)));
}

static void on_found(void *data, json_t *events, const struct error *failure) {
    struct call *call = data;
    const struct node *node = call->api->node;
    for (size_t i = 0; node && i < json_array_size(events); i++)
        json_object_set_new(json_array_get(events, i), "node", json_string(node->name));
    if (failure)
        call_fail(call, failure);
    else
        call_reply(call, 200, json_incref(events));
    call_release(call);
}

/* Finds this node's in "NODE:ID,NODE:ID". */
static bool read_before(struct call *call, const char *given, uint64_t *id) {
    AUTO_FREE char *list = strdup(given);
    bool is_sound = list;
    for (char *rest = given[0] ? list : NULL, *number; is_sound && (number = strsep(&rest, ","));) {
        const char *name = strsep(&number, ":");
        uint64_t found;
        is_sound = number && parse_count(number, &found);
        if (is_sound && call->api->node && node_is(call->api->node, name)) *id = found;
    }
    return require(call, is_sound, "a before of NODE:ID,NODE:ID");
}

/* A cluster's operator sees all owners' events. */
static void search_audit(struct call *call) {
    struct audit_query query = {.owner = access_is_operators(call) ? http_query(call->exchange, "owner")
                                                                   : call->caller.owner};
    const char *since = NULL, *until = NULL, *before = "";
    if (read_query(call,
                   FIELDS(COUNT("job", &query.job), TEXT("before", &before), TEXT("sandbox", &query.sandbox),
                          TEXT("kind", &query.kinds), TEXT("words", &query.words), TEXT("since", &since),
                          TEXT("until", &until), COUNT("before_id", &query.before_id),
                          COUNT_UP_TO(AUDIT_PAGE, "limit", &query.limit),
                          FLAG("output", &query.with_output))) &&
        read_before(call, before, &query.before_id) && read_time(call, "since", since, &query.since_ms) &&
        read_time(call, "until", until, &query.until_ms))
        audit_search(call->service->clerk, &query, on_found, call_hold(call));
}

const struct route own_server_routes[] = {
    {"GET", "/health", check_health, .access = FOR_ALL},
    {"GET", "/kiln/v1/openapi.json", describe_routes, .access = FOR_ALL},
    {"GET", "/kiln/v1/status", report_status, .access = FOR_KEYS},
    {"GET", "/kiln/v1/audit", search_audit, .access = FOR_KEYS, .locus = ALL_EVENTS},
    {0},
};
