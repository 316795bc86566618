/* Keeps the ledger on file.
 *
 * One document has the tallies that are still changing together with the meters' readings that led to them,
 * so that after a crash the two agree and nothing is charged twice. A day that is over then gets a document
 * of its own, which the first overrides for as long as it has that day. */
#include "host/disk/members.h"
#include "host/service/budgets/state.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define LEDGER_KIND "ledger"
#define DAY_KIND "usage"
#define RETRY_MS 5000

/* ---- Writing ---- */

void ledger_store_within(struct service *service, uint64_t ms) {
    struct ledger *ledger = service->ledger;
    ledger->store_due_ms = MIN(OR_DEFAULT(ledger->store_due_ms, UINT64_MAX), uv_now(service->loop) + ms);
    meters_wake(service);
}

static void on_stored(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct service *service = data;
    struct ledger *ledger = service->ledger;
    if (failure && !ledger->is_failing)
        service_note(service, "warning: usage is not on file: %s", failure->message);
    ledger->is_failing = failure;
    ledger->is_storing = false;
    if (failure)
        ledger_store_within(service, RETRY_MS);
    else if (ledger->owes_store)
        ledger_store(service);
    service_release(service);
}

static void forget_the_past(struct service *service, const char *today) {
    struct ledger *ledger = service->ledger;
    struct day oldest = day_of(time_now_ms() - DAYS_KEPT * DAY_MS);
    const char *name;
    json_t *value;
    void *next;
    json_object_foreach_safe(ledger->told, next, name, value) {
        if (strcmp(OR_DEFAULT(json_string_value(value), ""), today) != 0) json_object_del(ledger->told, name);
    }
    json_object_foreach_safe(ledger->days, next, name, value) {
        if (strcmp(name, oldest.text) >= 0) continue;
        clerk_remove(service->clerk, DAY_KIND, name, NULL, NULL);
        json_object_del(ledger->unsaved, name);
        json_object_del(ledger->days, name);
    }
}

/* With no callback these wait for a database that is locked, and later orders come after them. */
static void store_past_days(struct service *service, json_t *days, const char *today) {
    const char *day;
    json_t *keys;
    json_object_foreach(days, day, keys) {
        if (strcmp(day, today) == 0) continue;
        clerk_put(service->clerk, DAY_KIND, day,
                  json_pack("{si ss sO}", "format", LEDGER_FORMAT, "day", day, "keys", keys), NULL, NULL);
        json_object_del(service->ledger->unsaved, day);
    }
}

static void write_out(struct service *service) {
    struct ledger *ledger = service->ledger;
    struct day today = day_of(time_now_ms());
    json_auto_t *days = json_object();
    const char *day;
    json_t *unused;
    forget_the_past(service, today.text);
    json_object_foreach(ledger->unsaved, day, unused)
        json_object_set(days, day, json_object_get(ledger->days, day));
    ledger->is_storing = true;
    ledger->owes_store = false;
    ledger->store_due_ms = 0;
    service_hold(service);
    clerk_put(service->clerk, LEDGER_KIND, LEDGER_KIND,
              json_pack("{si sO so sO}", "format", LEDGER_FORMAT, "days", days, "meters",
                        meters_describe(service), "told", ledger->told),
              on_stored, service);
    store_past_days(service, days, today.text);
}

/* Until all tenants have been read, a write would leave out some of their meters. */
void ledger_store(struct service *service) {
    struct ledger *ledger = service->ledger;
    if (ledger->is_closed) return;
    ledger->owes_store = true;
    if (ledger->recalled)
        ledger_store_within(service, 0);
    else if (!ledger->is_storing)
        write_out(service);
}

/* ---- Opening and closing ---- */

static json_t *load(struct service *service, const char *kind, struct error *err) {
    json_auto_t *documents = clerk_load(service->clerk, kind, err);
    for (size_t i = 0; i < json_array_size(documents); i++) {
        json_int_t format = json_integer_value(json_object_get(json_array_get(documents, i), "format"));
        if (format == LEDGER_FORMAT) continue;
        error_format(err, ENOTSUP, "the database has usage in format %lld, and this kiln reads %d", format,
                     LEDGER_FORMAT);
        error_format_remedy(err, "use the kiln that wrote it, or a later one");
        return NULL;
    }
    return TAKE(documents);
}

static int read_in(struct service *service, struct error *err) {
    struct ledger *ledger = service->ledger;
    json_auto_t *past = load(service, DAY_KIND, err),
                *present = past ? load(service, LEDGER_KIND, err) : NULL;
    if (!present) return -1;
    for (size_t i = 0; i < json_array_size(past); i++) {
        const json_t *document = json_array_get(past, i);
        json_object_set(ledger->days, text_or_null(document, "day"), json_object_get(document, "keys"));
    }
    const json_t *document = json_array_get(present, 0);
    json_t *days = json_object_get(document, "days"), *keys;
    const char *day;
    json_object_foreach(days, day, keys) {
        if (json_object_set(ledger->days, day, keys) < 0 ||
            json_object_set_new(ledger->unsaved, day, json_true()) < 0)
            return error_no_memory(err);
    }
    json_object_update(ledger->told, json_object_get(document, "told"));
    json_object_update(ledger->recalled, json_object_get(document, "meters"));
    return 0;
}

#define OBJECTS_OF(ledger)                                                                           \
    {                                                                                                \
        &(ledger)->days, &(ledger)->unsaved, &(ledger)->running, &(ledger)->told, &(ledger)->others, \
            &(ledger)->others_running, &(ledger)->recalled                                           \
    }

int ledger_open(struct service *service, struct error *err) {
    struct ledger *ledger = service->ledger = calloc(1, sizeof *ledger);
    if (!ledger) return error_no_memory(err);
    json_t **objects[] = OBJECTS_OF(ledger);
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        if (!(*objects[i] = json_object())) return error_no_memory(err);
    return budgets_open(kiln_broker_home(service->broker), &ledger->budgets, err) < 0 ? -1
                                                                                      : read_in(service, err);
}

void ledger_close(struct service *service) {
    struct ledger *ledger = service->ledger;
    if (!ledger) return;
    if (ledger->tick) meters_read(service);
    if (ledger->tick && (ledger->store_due_ms || ledger->owes_store)) write_out(service);
    ledger->is_closed = true;
    alarm_close(&ledger->tick);
}

void ledger_free(struct ledger *ledger) {
    if (!ledger) return;
    json_t **objects[] = OBJECTS_OF(ledger);
    for (size_t i = 0; i < COUNT_OF(objects); i++) json_decref(*objects[i]);
    budgets_close(ledger->budgets);
    free(ledger);
}
