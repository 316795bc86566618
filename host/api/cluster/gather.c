#include "host/api/cluster/gather.h"

#include "host/api/cluster/canvass.h"
#include "host/api/e2b/paging.h"
#include "host/api/fields.h"
#include "host/api/state.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"

static json_t *join_lists(json_t *bodies) {
    json_t *all = json_array(), *list;
    const char *name;
    json_object_foreach(bodies, name, list) json_array_extend(all, list);
    return all;
}

/* ---- Sandboxes ---- */

static json_t *describe_unreachable(const char *id, const json_t *entry) {
    return json_pack("{ss ss ss ss so sI sI s{}}", "id", id, "node", text_at(entry, "node"), "state",
                     "unreachable", "template", text_at(entry, "template"), "started",
                     value_of_time(number_at(entry, "started_ms")), "cpus", number_at(entry, "cpus"),
                     "memory_bytes", number_at(entry, "memory_bytes"), "metadata");
}

static void add_unreachable(json_t *sandboxes, const struct call *call, const json_t *silent) {
    static const char prefix[] = SANDBOX "//";
    const char *key;
    json_t *entry;
    json_object_foreach(json_object_size(silent) ? replica_table(&call->api->node->replica, THINGS) : NULL,
                        key, entry) {
        if (text_starts_with(key, prefix) && json_object_get(silent, text_at(entry, "node")) &&
            says(entry, "owner", call->caller.owner))
            json_array_append_new(sandboxes, describe_unreachable(key + strlen(prefix), entry));
    }
}

static int compare_starts(const void *one, const void *other) {
    return strcmp(text_at(*(json_t *const *)one, "started"), text_at(*(json_t *const *)other, "started"));
}

static json_t *join_sandboxes(const struct call *call, const struct canvass_result *result) {
    json_auto_t *all = join_lists(result->bodies);
    add_unreachable(all, call, result->silent);
    size_t count = json_array_size(all);
    AUTO_FREE json_t **order = calloc(count + 1, sizeof(json_t *));
    if (!all || !order) return NULL;
    for (size_t i = 0; i < count; i++) order[i] = json_array_get(all, i);
    qsort(order, count, sizeof(json_t *), compare_starts);
    json_t *sorted = json_array();
    for (size_t i = 0; i < count; i++) json_array_append(sorted, order[i]);
    return sorted;
}

static json_t *join_metrics(json_t *bodies) {
    json_t *all = json_object(), *body;
    const char *name;
    json_object_foreach(bodies, name, body) json_object_update(all, json_object_get(body, "sandboxes"));
    return json_pack("{so}", "sandboxes", all);
}

/* ---- Audit events. Each node's stay in their order, so that a page ends at one id for each. ---- */

static const json_t *last_of(const json_t *events) {
    return json_array_get(events, json_array_size(events) - 1);
}

static json_t *list_with_latest(json_t *bodies) {
    json_t *best = NULL, *events;
    const char *name;
    json_object_foreach(bodies, name, events) {
        if (last_of(events) && strcmp(text_at(last_of(events), "time"), text_at(last_of(best), "time")) > 0)
            best = events;
    }
    return best;
}

static json_t *join_events(const struct call *call, json_t *bodies) {
    uint64_t limit = 0;
    parse_count(OR_DEFAULT(http_query(call->exchange, "limit"), "0"), &limit);
    json_t *page = json_array();
    for (json_t *events; page && json_array_size(page) < OR_DEFAULT(limit, AUDIT_PAGE) &&
                         (events = list_with_latest(bodies));) {
        json_array_insert(page, 0, (json_t *)last_of(events));
        json_array_remove(events, json_array_size(events) - 1);
    }
    return page;
}

/* ---- Any of them ---- */

static void name_silent(struct call *call, json_t *silent) {
    AUTO(buffer_free) struct buffer names = {0};
    const char *name;
    json_t *unused;
    json_object_foreach(silent, name, unused) {
        if ((names.len && buffer_append(&names, ",", 1) < 0) || buffer_append(&names, name, strlen(name)) < 0)
            return;
    }
    if (names.len) call->routing.silent = strndup((const char *)names.memory, names.len);
}

static void on_gathered(struct call *call, const struct canvass_result *result) {
    name_silent(call, result->silent);
    switch (call->route->locus) {
    case ALL_PAGES: return paging_merge(call, result->bodies);
    case ALL_SANDBOXES: return call_reply(call, 200, join_sandboxes(call, result));
    case ALL_METRICS: return call_reply(call, 200, join_metrics(result->bodies));
    case ALL_EVENTS: return call_reply(call, 200, join_events(call, result->bodies));
    default: return call_reply(call, 200, join_lists(result->bodies));
    }
}

void gather(struct call *call) {
    if (call->route->locus == ALL_EVENTS && http_query(call->exchange, "before_id"))
        call_refuse(call, EINVAL,
                    "each node numbers its own events; in place of before_id give before=NODE:ID,... "
                    "with the lowest id seen of each");
    else
        canvass_all(call, on_gathered);
}
