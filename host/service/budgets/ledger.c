/* Adds up what keys use, and holds it against their budgets. */
#include "host/disk/members.h"
#include "host/service/budgets/state.h"
#include "host/service/webhook.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>
#include <time.h>

#define WARNING_SHARE 0.8
#define STORE_MS 5000 /* the next server can work out CPU time and memory again, but not egress */

struct day day_of(int64_t time_ms) {
    struct day day = {""};
    struct tm parts;
    if (gmtime_r(&(time_t){time_ms / 1000}, &parts)) strftime(day.text, sizeof day.text, "%F", &parts);
    return day;
}

int64_t ledger_reset_ms(void) {
    return (time_now_ms() / DAY_MS + 1) * DAY_MS;
}

/* ---- Adding up ---- */

/* Makes it if need be. NULL when out of memory. */
static json_t *object_in(json_t *parent, const char *name) {
    if (!json_object_get(parent, name)) json_object_set_new(parent, name, json_object());
    return json_object_get(parent, name);
}

static double amount_at(const json_t *object, const char *name) {
    return json_number_value(json_object_get(object, name));
}

static void add_to(json_t *object, const char *name, double amount) {
    if (amount > 0) json_object_set_new(object, name, json_real(amount_at(object, name) + amount));
}

static double cost_of(const struct prices *prices, enum measure measure, double amount) {
    const double unit_prices[MEASURE_COUNT] = {[CPU_SECONDS] = (double)prices->cpu_hour / 3600,
                                               [MEMORY_GIB_HOURS] = (double)prices->memory_gib_hour,
                                               [EGRESS_BYTES] = (double)prices->egress_gib / GIB};
    return amount * unit_prices[measure] / PRICE_UNITS;
}

static void charge_day(struct service *service, const char *key, enum measure measure, double amount,
                       int64_t time_ms) {
    struct ledger *ledger = service->ledger;
    struct day day = day_of(time_ms);
    json_t *tally = object_in(object_in(ledger->days, day.text), key);
    double cost = cost_of(&service->terms->prices, measure, amount);
    add_to(tally, measure_words[measure].member, amount);
    add_to(tally, measure_words[COST].member, cost);
    json_object_set_new(ledger->unsaved, day.text, json_true());
    service->counters.used[measure] += amount;
    service->counters.used[COST] += cost;
}

void ledger_charge(struct service *service, const char *key, enum measure measure, double amount,
                   int64_t since_ms, int64_t until_ms) {
    if (amount <= 0 || service->ledger->is_closed) return;
    since_ms = MIN(since_ms, until_ms - 1);
    for (int64_t from_ms = MAX(since_ms, until_ms - DAYS_KEPT * DAY_MS), to_ms; from_ms < until_ms;
         from_ms = to_ms) {
        to_ms = MIN(until_ms, (from_ms / DAY_MS + 1) * DAY_MS);
        charge_day(service, key, measure, amount * (double)(to_ms - from_ms) / (double)(until_ms - since_ms),
                   from_ms);
    }
    ledger_store_within(service, measure == EGRESS_BYTES ? 0 : STORE_MS);
}

void ledger_count(struct service *service, const char *key, int64_t change) {
    json_t *running = service->ledger->running;
    json_int_t count = number_at(running, key) + change;
    if (count > 0)
        json_object_set_new(running, key, json_integer(count));
    else
        json_object_del(running, key);
}

/* ---- Budgets ---- */

void ledger_refresh_budgets(struct service *service) {
    struct error err;
    if (budgets_refresh(service->ledger->budgets, &err) < 0)
        service_note(service, "warning: the budgets stay as they were: %s", err.message);
}

struct standing standing_of(struct service *service, const char *key, const char *day) {
    const struct ledger *ledger = service->ledger;
    const json_t *own = json_object_get(json_object_get(ledger->days, day), key),
                 *others = json_object_get(json_object_get(ledger->others, day), key),
                 *budget = budgets_find(ledger->budgets, key);
    struct standing standing;
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
        const char *member = measure_words[measure].member;
        double used = measure == SANDBOXES_AT_ONCE
                          ? amount_at(ledger->running, key) + amount_at(ledger->others_running, key)
                          : amount_at(own, member) + amount_at(others, member);
        double limit = json_is_number(json_object_get(budget, member)) ? amount_at(budget, member) : -1;
        standing.used[measure] = used;
        standing.limits[measure] = limit;
        standing.levels[measure] = limit < 0 || used < WARNING_SHARE * limit ? WITHIN
                                   : used < limit                            ? WARNED
                                                                             : REACHED;
    }
    return standing;
}

static int check_day(const struct standing *standing, const char *key, struct error *err) {
    for (enum measure measure = CPU_SECONDS; measure < MEASURE_COUNT; measure++) {
        if (standing->levels[measure] != REACHED) continue;
        error_format(err, EOVER_BUDGET,
                     "the key %s has used up its daily budget of %s %s, which resets at %sT00:00:00Z", key,
                     figure_of(standing->limits[measure], 6).text, measure_words[measure].noun,
                     day_of(ledger_reset_ms()).text);
        return error_remedy(err,
                            "wait until then, or have the operator raise it with `kiln key budget %s --%s`",
                            key, measure_words[measure].option);
    }
    return 0;
}

static int check_count(const struct standing *standing, const char *key, uint64_t more, struct error *err) {
    double used = standing->used[SANDBOXES_AT_ONCE], limit = standing->limits[SANDBOXES_AT_ONCE];
    if (!more || limit < 0 || used + (double)more <= limit) return 0;
    error_format(err, EAGAIN, "the budget of the key %s allows %.0f sandboxes at once, and it has %.0f", key,
                 limit, used);
    return error_remedy(
        err, "kill or pause some, or have the operator raise it with `kiln key budget %s --sandboxes`", key);
}

int ledger_check_day(struct service *service, const char *key, struct error *err) {
    struct standing standing = standing_of(service, key, day_of(time_now_ms()).text);
    return check_day(&standing, key, err);
}

int ledger_check(struct service *service, const char *key, uint64_t more, struct error *err) {
    ledger_refresh_budgets(service);
    struct standing standing = standing_of(service, key, day_of(time_now_ms()).text);
    if (check_day(&standing, key, err) == 0 && check_count(&standing, key, more, err) == 0) return 0;
    service->counters.budget_refusals++;
    return -1;
}

/* ---- Alerts ---- */

/* Each is given once a day, and again for another limit. */
static bool is_news(struct ledger *ledger, const char *key, enum measure measure, enum level level,
                    double limit) {
    char name[KEY_NAME_BYTES + 64];
    struct day today = day_of(time_now_ms());
    snprintf(name, sizeof name, "%s %s %d %.15g", key, measure_words[measure].member, level, limit);
    const char *told_on = text_or_null(ledger->told, name);
    return (!told_on || strcmp(told_on, today.text) != 0) &&
           json_object_set_new(ledger->told, name, json_string(today.text)) == 0;
}

static void alert(struct service *service, const char *key, const char *owner,
                  const struct standing *standing, enum measure measure, enum level level) {
    double used = standing->used[measure], limit = standing->limits[measure];
    json_auto_t *detail =
        json_pack("{ss ss ss so so so}", "key", key, "owner", owner, "measure", measure_words[measure].member,
                  "used", value_of_measure(measure, used), "limit", value_of_measure(measure, limit),
                  "resets", measure == SANDBOXES_AT_ONCE ? json_null() : value_of_time(ledger_reset_ms()));
    service_note(service, "warning: the key %s has %s its budget: %s of %s %s", key,
                 level == REACHED ? "reached" : "used 80% of", figure_of(used, 6).text,
                 figure_of(limit, 6).text, measure_words[measure].noun);
    audit_record(service->clerk, &(struct audit_event){BUDGET_KIND, owner, key,
                                                       .text = level == REACHED ? "reached" : "warning",
                                                       .detail = json_copy(detail)});
    webhook_send(service, level == REACHED ? "budget.reached" : "budget.warning", TAKE(detail));
    ledger_store(service);
}

void ledger_review(struct service *service, const char *key, const char *owner) {
    if (service->ledger->is_closed) return;
    struct standing standing = standing_of(service, key, day_of(time_now_ms()).text);
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
        for (enum level level = WARNED; level <= standing.levels[measure]; level++)
            if (is_news(service->ledger, key, measure, level, standing.limits[measure]))
                alert(service, key, owner, &standing, measure, level);
}

/* ---- The other nodes ---- */

json_t *ledger_export(const struct service *service) {
    const struct ledger *ledger = service->ledger;
    struct day today = day_of(time_now_ms());
    json_t *keys = OR_DEFAULT(json_deep_copy(json_object_get(ledger->days, today.text)), json_object()),
           *count;
    const char *key;
    json_object_foreach(ledger->running, key, count) {
        json_object_set_new(object_in(keys, key), measure_words[SANDBOXES_AT_ONCE].member, json_copy(count));
    }
    return json_pack("{si ss so}", "format", LEDGER_FORMAT, "day", today.text, "keys", keys);
}

static void import_one(struct ledger *ledger, const json_t *document) {
    const char *day = text_or_null(document, "day"), *key;
    json_t *keys = json_object_get(document, "keys"), *tally;
    if (!day || number_at(document, "format") != LEDGER_FORMAT) return;
    json_object_foreach(keys, key, tally) {
        json_t *sum = object_in(object_in(ledger->others, day), key);
        add_to(ledger->others_running, key, amount_at(tally, measure_words[SANDBOXES_AT_ONCE].member));
        for (enum measure measure = CPU_SECONDS; measure < MEASURE_COUNT; measure++)
            add_to(sum, measure_words[measure].member, amount_at(tally, measure_words[measure].member));
    }
}

void ledger_import_others(struct service *service, json_t *exports) {
    json_object_clear(service->ledger->others);
    json_object_clear(service->ledger->others_running);
    for (size_t i = 0; i < json_array_size(exports); i++)
        import_one(service->ledger, json_array_get(exports, i));
}
