/* E2B's routes that list sandboxes, snapshots and metrics. */
#include "host/api/e2b/paging.h"
#include "host/api/e2b/shapes.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/disk/members.h"
#include "host/http/encoding.h"
#include "host/service/keepsakes.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define PAGE_ITEMS 100
#define YEAR_5000_S 95617584000

/* ---- Sandboxes ---- */

struct filter {
    unsigned states; /* a bit for each */
    const char *template;
    int64_t since_ms;
    json_t *metadata;
};

/* The SDKs escape each name and value twice within "name=value&...", which the query then escapes again. */
static bool unescape(char *text) {
    return percent_decode(text, true) == 0 && percent_decode(text, false) == 0;
}

static bool read_metadata(const char *given, json_t *wanted) {
    AUTO_FREE char *copy = strdup(given);
    for (char *rest = given[0] ? copy : NULL, *value; (value = strsep(&rest, "&"));) {
        char *name = strsep(&value, "=");
        if (!value || !unescape(name) || !unescape(value) ||
            json_object_set_new(wanted, name, json_string(value)) < 0)
            return false;
    }
    return copy;
}

static bool read_states(const struct call *call, unsigned *states) {
    for (const struct http_header *parameter = http_queries(call->exchange); parameter->name; parameter++) {
        for (const char *word = parameter->value; strcmp(parameter->name, "state") == 0 && *word;
             word += *word == ',') {
            size_t len = strcspn(word, ",");
            bool is_running = len == strlen("running") && strncmp(word, "running", len) == 0;
            if (!is_running && (len != strlen("paused") || strncmp(word, "paused", len) != 0)) return false;
            *states |= 1U << (is_running ? TENANT_RUNNING : TENANT_PAUSED);
            word += len;
        }
    }
    return true;
}

static bool passes(const struct tenant *tenant, const struct filter *filter) {
    const char *name;
    json_t *value;
    json_object_foreach(
        filter->metadata, name,
        value) if (!json_equal(value, json_object_get(tenant->wishes.metadata, name))) return false;
    return filter->states & (1U << tenant->state) && tenant->started_ms >= filter->since_ms &&
           (!filter->template || strcmp(filter->template, tenant->wishes.template) == 0);
}

static json_t *describe_sandbox(const void *tenant) {
    return e2b_listed_sandbox(tenant);
}

static void list_sandboxes(struct call *call, unsigned default_states, uint64_t default_limit) {
    json_auto_t *wanted = json_object();
    struct filter filter = {.metadata = wanted};
    const char *metadata = "", *since = NULL;
    if (!read_query(call, FIELDS(TEXT("metadata", &metadata), TEXT("template", &filter.template),
                                 TEXT("startedAfter", &since))) ||
        !read_time(call, "startedAfter", since, &filter.since_ms) ||
        !require(call, read_metadata(metadata, wanted), "metadata as name=value&name=value") ||
        !require(call, read_states(call, &filter.states), "a state of running or paused"))
        return;
    filter.states = OR_DEFAULT(filter.states, default_states);
    struct paging paging = {0};
    LIST_EACH (struct tenant, tenant, &call->service->tenants, in_service)
        if (strcmp(tenant->owner, call->caller.owner) == 0 && passes(tenant, &filter))
            paging_add(&paging, (struct page_item){tenant->started_ms, tenant->id, tenant});
    paging_reply(&paging, call, default_limit, describe_sandbox);
}

static void list_running(struct call *call) {
    list_sandboxes(call, 1U << TENANT_RUNNING, MAX_COUNT);
}

static void list_all(struct call *call) {
    list_sandboxes(call, 1U << TENANT_RUNNING | 1U << TENANT_PAUSED, PAGE_ITEMS);
}

/* ---- Snapshots ---- */

static json_t *describe_snapshot(const void *keepsake) {
    return e2b_snapshot(keepsake);
}

static void list_snapshots(struct call *call) {
    const char *sandbox = NULL, *name = NULL, *id;
    if (!read_query(call, FIELDS(TEXT("sandboxID", &sandbox), TEXT("name", &name)))) return;
    json_t *named = name ? keepsake_find(call->service, call->caller.owner, name) : NULL, *keepsake;
    struct paging paging = {0};
    json_object_foreach(call->service->keepsakes, id, keepsake) {
        if (says(keepsake, "owner", call->caller.owner) && (!name || keepsake == named) &&
            (!sandbox || says(keepsake, "sandbox", sandbox)))
            paging_add(&paging, (struct page_item){number_at(keepsake, "created_ms"), id, keepsake});
    }
    paging_reply(&paging, call, PAGE_ITEMS, describe_snapshot);
}

/* ---- Metrics ---- */

struct survey {
    struct call *call;
    struct sample_waiter waiter;
    uint64_t start_s, end_s;
};

static void reply_with_samples(struct sample_waiter *waiter) {
    const struct survey *survey = CONTAINER_OF(waiter, struct survey, waiter);
    const struct tenant *tenant = survey->call->tenant;
    size_t count;
    const struct sample *samples = metrics_samples(&tenant->metrics, &count);
    json_t *metrics = json_array();
    for (size_t i = 0; i < count; i++) {
        uint64_t time_s = (uint64_t)samples[i].time_ms / 1000;
        if (time_s >= survey->start_s && time_s <= survey->end_s)
            json_array_append_new(metrics, e2b_metric(tenant, &samples[i]));
    }
    call_reply(survey->call, 200, metrics);
}

/* Older SDKs send milliseconds. */
static uint64_t in_seconds(uint64_t time) {
    return time < YEAR_5000_S ? time : time / 1000;
}

static void stop_waiting(struct call *call) {
    struct survey *survey = call->state;
    list_remove(&survey->waiter.in_metrics);
}

static void list_metrics(struct call *call) {
    static const struct call_events events = {.on_close = stop_waiting};
    struct tenant *tenant = call->tenant;
    struct survey *survey = call_attach(call, &events, sizeof *survey);
    struct error err;
    if (!survey) return;
    *survey = (struct survey){call, {.on_sample = reply_with_samples}, .end_s = MAX_COUNT};
    if (!read_query(call, FIELDS(COUNT("start", &survey->start_s), COUNT("end", &survey->end_s)))) return;
    survey->start_s = in_seconds(survey->start_s);
    survey->end_s = in_seconds(survey->end_s);
    bool is_running = tenant_check(tenant, &err) == 0;
    if (!is_running && err.code != ESANDBOX_PAUSED)
        call_fail(call, &err);
    else if (is_running && tenant->metrics.samples.len == 0 &&
             metrics_watch(&tenant->metrics, tenant->sandbox))
        list_append(&tenant->metrics.waiters, &survey->waiter.in_metrics);
    else
        reply_with_samples(&survey->waiter);
}

static void list_latest_metrics(struct call *call) {
    AUTO_FREE char *ids = strdup(OR_DEFAULT(http_query(call->exchange, "sandbox_ids"), ""));
    json_t *latest = ids ? json_object() : NULL;
    for (char *rest = ids, *id; (id = strsep(&rest, ","));) {
        const struct tenant *tenant = tenant_find_owned(call->service, call->caller.owner, id);
        size_t count = 0;
        const struct sample *samples = tenant ? metrics_samples(&tenant->metrics, &count) : NULL;
        if (count) json_object_set_new(latest, id, e2b_metric(tenant, &samples[count - 1]));
    }
    call_reply(call, 200, json_pack("{so}", "sandboxes", latest));
}

const struct route e2b_list_routes[] = {
    {"GET", "/sandboxes", list_running, .access = FOR_KEYS, .locus = ALL_PAGES},
    {"GET", "/v2/sandboxes", list_all, .access = FOR_KEYS, .locus = ALL_PAGES},
    {"GET", "/snapshots", list_snapshots, .access = FOR_KEYS, .locus = ALL_PAGES},
    {"GET", "/sandboxes/metrics", list_latest_metrics, .access = FOR_KEYS, .locus = ALL_METRICS},
    {"GET", "/sandboxes/*/metrics", list_metrics, .access = FOR_OWNER},
    {0},
};
