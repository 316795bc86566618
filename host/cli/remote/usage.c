/* `kiln usage`: shows what keys have used in a day, beside their budgets. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

static struct phrase phrase_of_amount(enum measure measure, double amount) {
    if (measure == CPU_SECONDS) return amount > 0 ? phrase_of_ms((uint64_t)(amount * 1000)) : phrase_of("0s");
    if (measure == EGRESS_BYTES) return phrase_of_bytes((uint64_t)amount);
    return phrase_of("%s", figure_of(amount, amount < 1 ? 6 : 2).text);
}

static struct phrase phrase_of_use(const json_t *key, enum measure measure) {
    const char *member = measure_words[measure].member;
    const json_t *limit = json_object_get(json_object_get(key, "limits"), member);
    struct phrase used =
        phrase_of_amount(measure, json_number_value(json_object_get(json_object_get(key, "used"), member)));
    if (!json_is_number(limit)) return used;
    return phrase_of("%s/%s", used.text, phrase_of_amount(measure, json_number_value(limit)).text);
}

static int run_usage(struct settings *settings, char **operands) {
    (void)operands;
    struct error err;
    json_auto_t *report = NULL;
    if (ask(&(struct request){"GET", "/kiln/v1/usage", .query = {{"day", settings->operating.day}}}, &report,
            &err) < 0)
        return say_failure(&err);
    if (settings->json) {
        show_json(report);
        return 0;
    }
    const json_t *keys = json_object_get(report, "keys");
    json_auto_t *table = json_array();
    TABLE_ADD(table, "KEY", "OWNER", "SANDBOXES", "CPU", "GIB-HOURS", "EGRESS", "COST", "STATE");
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        TABLE_ADD(table, text_at(key, "name"), text_at(key, "owner"),
                  phrase_of_use(key, SANDBOXES_AT_ONCE).text, phrase_of_use(key, CPU_SECONDS).text,
                  phrase_of_use(key, MEMORY_GIB_HOURS).text, phrase_of_use(key, EGRESS_BYTES).text,
                  phrase_of_use(key, COST).text, text_at(key, "state"));
    }
    show_table(table);
    if (!settings->operating.day)
        say("this is %s in UTC; budgets reset in %s", text_at(report, "day"),
            phrase_of_time_until(text_at(report, "resets")).text);
    return 0;
}

const struct command command_usage = {
    .path = "kiln usage",
    .summary = "Show what keys have used today, beside their budgets",
    .details = "It shows the keys of your key's owner, and to the server's --overseer all keys.\n"
               "`kiln key budget` sets their limits.\n",
    .options =
        OPTIONS(GROUP("Which day", {"day", "YYYY-MM-DD", "an earlier one, in UTC", TEXT(operating.day)}),
                &settings_help, &settings_json),
    .run = run_usage,
};
