/* kiln's own routes about the server: its health, its load, its audit log and its description. */
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/store/values.h"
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

static json_t *describe_room(struct room room) {
    return json_pack("{so so so so}", "sandboxes", value_of_count(room.sandboxes), "cpus",
                     value_of_count(room.cpus), "memory_bytes", value_of_count(room.memory_bytes),
                     "disk_bytes", value_of_count(room.disk_bytes));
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
        {"capacity", describe_room(service->admission.capacity)},
        {"used", describe_room(service->admission.used)},
        {"templates", templates},
    };
    call_reply(call, 200, value_of_members(members, COUNT_OF(members)));
}

static void on_found(void *data, json_t *events, const struct error *failure) {
    struct call *call = data;
    if (failure)
        call_fail(call, failure);
    else
        call_reply(call, 200, json_incref(events));
    call_release(call);
}

static void search_audit(struct call *call) {
    struct audit_query query = {.owner = call->caller.owner};
    const char *since = NULL, *until = NULL;
    if (read_query(call, FIELDS(TEXT("sandbox", &query.sandbox), TEXT("kind", &query.kinds),
                                TEXT("words", &query.words), TEXT("since", &since), TEXT("until", &until),
                                COUNT("before_id", &query.before_id),
                                COUNT_UP_TO(AUDIT_PAGE, "limit", &query.limit),
                                FLAG("output", &query.with_output))) &&
        read_time(call, "since", since, &query.since_ms) && read_time(call, "until", until, &query.until_ms))
        audit_search(call->service->clerk, &query, on_found, call_hold(call));
}

const struct route own_server_routes[] = {
    {"GET", "/health", check_health, .access = FOR_ALL},
    {"GET", "/kiln/v1/openapi.json", describe_routes, .access = FOR_ALL},
    {"GET", "/kiln/v1/status", report_status, .access = FOR_KEYS},
    {"GET", "/kiln/v1/audit", search_audit, .access = FOR_KEYS},
    {0},
};
