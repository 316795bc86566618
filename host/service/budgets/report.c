/* Tells an owner what keys have used. */
#include "host/service/budgets/state.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

/* Past days have neither running sandboxes nor, on file, the limits that held then. */
static json_t *describe_key(struct service *service, const char *key, json_t *owner, const char *day,
                            bool is_today) {
    static const char *const states[] = {[WITHIN] = "ok", [WARNED] = "warning", [REACHED] = "reached"};
    struct standing standing = standing_of(service, key, day);
    json_t *used = json_object(), *limits = json_object();
    enum level worst = WITHIN;
    if (!is_today) standing.used[SANDBOXES_AT_ONCE] = 0;
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
        const char *member = measure_words[measure].member;
        bool has_limit = is_today && standing.limits[measure] >= 0;
        json_object_set_new(used, member, value_of_measure(measure, standing.used[measure]));
        json_object_set_new(limits, member,
                            has_limit ? value_of_measure(measure, standing.limits[measure]) : json_null());
        if (has_limit) worst = MAX(worst, standing.levels[measure]);
    }
    return json_pack("{ss sO ss so so}", "name", key, "owner", owner, "state", states[worst], "used", used,
                     "limits", limits);
}

/* Keys that have been revoked have no owner any more. */
static void add_ownerless(json_t *owners, json_t *tallies) {
    const char *key;
    json_t *unused;
    json_object_foreach(tallies, key, unused) {
        if (!json_object_get(owners, key)) json_object_set_new(owners, key, json_null());
    }
}

static json_t *describe_keys(struct service *service, const char *viewer, const char *day, bool is_today) {
    const char *overseer = service->terms->watching.overseer, *key;
    bool sees_all = overseer && strcmp(viewer, overseer) == 0;
    json_auto_t *owners = keyring_owners(service->keyring);
    json_t *keys = json_array(), *owner;
    add_ownerless(owners, json_object_get(service->ledger->days, day));
    add_ownerless(owners, json_object_get(service->ledger->others, day));
    json_object_foreach(owners, key, owner) {
        if (sees_all || strcmp(OR_DEFAULT(json_string_value(owner), ""), viewer) == 0)
            json_array_append_new(keys, describe_key(service, key, owner, day, is_today));
    }
    return keys;
}

static json_t *describe_prices(const struct prices *prices) {
    return json_pack("{sf sf sf}", "cpu_hour", (double)prices->cpu_hour / PRICE_UNITS, "memory_gib_hour",
                     (double)prices->memory_gib_hour / PRICE_UNITS, "egress_gib",
                     (double)prices->egress_gib / PRICE_UNITS);
}

static int find_day(const char *day, int64_t *start_ms, struct error *err) {
    int64_t today_ms = *start_ms = ledger_reset_ms() - DAY_MS;
    if (!day) return 0;
    if (time_parse(day, start_ms) < 0 || strcmp(day_of(*start_ms).text, day) != 0) {
        error_format(err, EINVAL, "\"%.100s\" is not a day", day);
        return error_remedy(err, "write it as in %s", day_of(today_ms).text);
    }
    if (*start_ms <= today_ms && *start_ms >= today_ms - DAYS_KEPT * DAY_MS) return 0;
    error_format(err, EINVAL, "there is no usage on file for %s", day);
    return error_remedy(err, "give a day from %s to %s", day_of(today_ms - DAYS_KEPT * DAY_MS).text,
                        day_of(today_ms).text);
}

json_t *ledger_report(struct service *service, const char *viewer, const char *day, struct error *err) {
    int64_t start_ms;
    if (find_day(day, &start_ms, err) < 0) return NULL;
    struct day found = day_of(start_ms);
    ledger_refresh_budgets(service);
    *err = NO_MEMORY;
    return json_pack("{ss so so so}", "day", found.text, "resets", value_of_time(start_ms + DAY_MS), "prices",
                     describe_prices(&service->terms->prices), "keys",
                     describe_keys(service, viewer, found.text, start_ms + DAY_MS == ledger_reset_ms()));
}
