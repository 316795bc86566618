/* The routes for an operator's machines: readiness, and metrics in Prometheus's text format. */
#include "host/api/call.h"
#include "host/api/router.h"
#include "host/disk/members.h"
#include "host/service/budgets/ledger.h"
#include "host/service/drain.h"
#include "host/service/webhook.h"
#include "protocol/base/cleanup.h"
#include <sys/resource.h>

#define MAX_LABELLED_KEYS 100

/* A probe goes by the status alone, so every reason is a 503. */
static void check_readiness(struct call *call) {
    const struct service *service = call->service;
    struct error err;
    if (service_check_open(service, true, &err) == 0 && service_check_load(service, &err) == 0 &&
        admission_check_disk(&service->admission, &err) == 0) {
        call_reply(call, 200, json_pack("{ss}", "status", "ready"));
        return;
    }
    err.code = ENOT_SERVING;
    call_fail(call, &err);
}

/* ---- The format ---- */

struct page {
    FILE *out;
    const char *name; /* of the family that is being written */
};

static void begin(struct page *page, const char *name, const char *type, const char *help) {
    page->name = name;
    fprintf(page->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put_label(FILE *out, char before, const char *name, const char *value) {
    fprintf(out, "%c%s=\"", before, name);
    for (; *value; value++) {
        if (*value == '"' || *value == '\\' || *value == '\n') fputc('\\', out);
        fputc(*value == '\n' ? 'n' : *value, out);
    }
    fputc('"', out);
}

/* `labels` has names and values by turns, and ends with NULL. */
static void put(const struct page *page, const char *suffix, double value, const char *const *labels) {
    fprintf(page->out, "%s%s", page->name, suffix);
    for (size_t i = 0; labels[i]; i += 2) put_label(page->out, i ? ',' : '{', labels[i], labels[i + 1]);
    fprintf(page->out, "%s %.15g\n", labels[0] ? "}" : "", value);
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define PUT(page, value, ...) put(page, "", (double)(value), LABELS(__VA_ARGS__))

static void put_alone(struct page *page, const char *name, const char *type, const char *help, double value) {
    begin(page, name, type, help);
    PUT(page, value, NULL);
}

/* ---- The families ---- */

static void put_room(struct page *page, const char *name, const char *help, struct room room) {
    begin(page, name, "gauge", help);
    PUT(page, room.sandboxes, "resource", "sandboxes");
    PUT(page, room.cpus, "resource", "cpus");
    PUT(page, room.memory_bytes, "resource", "memory_bytes");
    PUT(page, room.disk_bytes, "resource", "disk_bytes");
}

static void put_load(struct page *page, struct service *service) {
    enum { HALTED = TENANT_ENDED + 1 };
    static const char *const states[] = {[TENANT_STARTING] = "starting",
                                         [TENANT_RUNNING] = "running",
                                         [TENANT_PAUSED] = "paused",
                                         [HALTED] = "halted"};
    uint64_t counts[COUNT_OF(states)] = {0};
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service)
        counts[tenant->is_halted ? HALTED : (int)tenant->state]++;
    begin(page, "kiln_sandboxes", "gauge", "Sandboxes, by state.");
    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (states[i]) PUT(page, counts[i], "state", states[i]);
    put_alone(page, "kiln_queued_starts", "gauge", "Callers that wait for room.",
              (double)service->admission.waiting);
    put_room(page, "kiln_room_capacity", "What the server can promise to sandboxes.",
             service->admission.capacity);
    put_room(page, "kiln_room_used", "What it has promised.", service->admission.used);
    begin(page, "kiln_pool_ready", "gauge", "VMs that wait in a template's pool.");
    for (size_t i = 0; i < service->terms->template_count; i++)
        PUT(page, service->templates[i].status.ready, "template", service->terms->templates[i].name);
}

static void put_starts(struct page *page, const struct starts *starts) {
    static const char *const kinds[] = {
        [START_CREATE] = "create", [START_RESUME] = "resume", [START_FORK] = "fork"};
    static const uint64_t bounds_ms[START_BUCKETS] = START_BOUNDS_MS;
    begin(page, "kiln_start_duration_seconds", "histogram",
          "From the order to running sandboxes, with any wait for room.");
    for (size_t i = 0; i < START_KINDS; i++) {
        for (size_t j = 0; j < START_BUCKETS; j++)
            put(page, "_bucket", (double)starts[i].within[j],
                LABELS("kind", kinds[i], "le", figure_of((double)bounds_ms[j] / 1000, 3).text));
        put(page, "_bucket", (double)starts[i].count, LABELS("kind", kinds[i], "le", "+Inf"));
        put(page, "_sum", (double)starts[i].total_ms / 1000, LABELS("kind", kinds[i]));
        put(page, "_count", (double)starts[i].count, LABELS("kind", kinds[i]));
    }
    begin(page, "kiln_start_failures_total", "counter",
          "Starts that failed, or were refused room or budget.");
    for (size_t i = 0; i < START_KINDS; i++) PUT(page, starts[i].failures, "kind", kinds[i]);
}

static void put_counters(struct page *page, const struct counters *counters) {
    static const char *const deliveries[] = {
        [DELIVERED] = "delivered", [RETRIED] = "retried", [GIVEN_UP] = "failed", [DROPPED] = "dropped"};
    begin(page, "kiln_sandbox_ends_total", "counter", "Sandboxes that have ended, by reason.");
    for (enum kiln_reason reason = 0; reason <= KILN_FAILED; reason++)
        PUT(page, counters->ends[reason], "reason", kiln_reason_name(reason));
    put_alone(page, "kiln_pauses_total", "counter", "Pauses and halts.", (double)counters->pauses);
    begin(page, "kiln_connections_total", "counter", "Connections that sandboxes have tried to make.");
    PUT(page, counters->passages[KILN_CONNECTED], "result", "connected");
    PUT(page, counters->passages[KILN_REFUSED], "result", "refused");
    PUT(page, counters->passages[KILN_UNREACHABLE], "result", "unreachable");
    begin(page, "kiln_http_replies_total", "counter", "Replies, by status.");
    for (int status = 0; status < STATUS_COUNT; status++)
        if (counters->replies[status])
            PUT(page, counters->replies[status], "code", figure_of(status, 0).text);
    begin(page, "kiln_webhook_tries_total", "counter", "What became of events for the webhook.");
    for (size_t i = 0; i < DELIVERY_COUNT; i++) PUT(page, counters->deliveries[i], "result", deliveries[i]);
    put_alone(page, "kiln_budget_refusals_total", "counter", "Work that a budget refused.",
              (double)counters->budget_refusals);
    begin(page, "kiln_usage_total", "counter", "What all keys have used on this host.");
    for (enum measure measure = CPU_SECONDS; measure < MEASURE_COUNT; measure++)
        PUT(page, counters->used[measure], "measure", measure_words[measure].member);
}

static void put_keys(struct page *page, const json_t *keys, const char *part) {
    for (size_t i = 0; i < MIN(json_array_size(keys), MAX_LABELLED_KEYS); i++) {
        const json_t *key = json_array_get(keys, i);
        for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
            const json_t *value = json_object_get(json_object_get(key, part), measure_words[measure].member);
            if (json_is_number(value))
                PUT(page, json_number_value(value), "key", text_or_null(key, "name"), "measure",
                    measure_words[measure].member);
        }
    }
}

static void put_budgets(struct page *page, const json_t *keys) {
    size_t count = json_array_size(keys);
    begin(page, "kiln_key_used", "gauge", "What a key has used today.");
    put_keys(page, keys, "used");
    begin(page, "kiln_key_limit", "gauge", "What its budget allows.");
    put_keys(page, keys, "limits");
    put_alone(page, "kiln_keys_left_out", "gauge", "Keys past those that get series of their own.",
              (double)(count - MIN(count, MAX_LABELLED_KEYS)));
}

static void put_server(struct page *page, const struct service *service) {
    struct rusage own = {0};
    size_t resident_bytes = 0;
    getrusage(RUSAGE_SELF, &own);
    uv_resident_set_memory(&resident_bytes);
    begin(page, "kiln_build_info", "gauge", "The server's version.");
    PUT(page, 1, "version", KILN_VERSION);
    put_alone(page, "kiln_draining", "gauge", "Whether the server is draining.", service->is_draining);
    put_alone(page, "kiln_audit_behind", "gauge", "Whether the disk is too slow for the audit log.",
              clerk_is_behind(service->clerk));
    put_alone(page, "kiln_webhook_queued", "gauge", "Events that wait for the webhook.",
              (double)webhook_backlog(service));
    put_alone(page, "process_cpu_seconds_total", "counter", "The server's own CPU time.",
              (double)(own.ru_utime.tv_sec + own.ru_stime.tv_sec) +
                  (double)(own.ru_utime.tv_usec + own.ru_stime.tv_usec) / 1e6);
    put_alone(page, "process_resident_memory_bytes", "gauge", "The server's own memory.",
              (double)resident_bytes);
}

static void report_metrics(struct call *call) {
    struct service *service = call->service;
    struct error err;
    AUTO_FREE char *text = NULL;
    size_t len = 0;
    json_auto_t *usage = ledger_report(service, call->caller.owner, NULL, &err);
    struct page page = {usage ? open_memstream(&text, &len) : NULL, NULL};
    if (page.out) {
        put_server(&page, service);
        put_load(&page, service);
        put_starts(&page, service->counters.starts);
        put_counters(&page, &service->counters);
        put_budgets(&page, json_object_get(usage, "keys"));
    }
    bool is_whole = page.out && !ferror(page.out);
    if ((page.out && fclose(page.out) != 0) || !is_whole)
        call_fail(call, &NO_MEMORY);
    else
        call_reply_bytes(call, 200,
                         HTTP_HEADERS({"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}),
                         (struct bytes){(const uint8_t *)text, len});
}

const struct route own_monitoring_routes[] = {
    {"GET", "/ready", check_readiness, .access = FOR_ALL},
    {"GET", "/metrics", report_metrics, .access = FOR_KEYS},
    {0},
};
