/* `kiln key`: makes, lists, limits and revokes the server's API keys. */
#include "host/cli/command.h"
#include "host/cli/home.h"
#include "host/cli/operator/logbook.h"
#include "host/cli/operator/server_options.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "host/store/keyring.h"
#include "protocol/base/cleanup.h"
#include <string.h>

static void log_change(const char *home, const json_t *key, json_t *detail) {
    struct logbook logbook = {0};
    logbook_open(&logbook, home);
    logbook_record(&logbook, (struct audit_event){.kind = "key",
                                                  .owner = text_at(key, "owner"),
                                                  .text = text_at(key, "name"),
                                                  .detail = detail});
    logbook_close(&logbook, false);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

static int create_key(struct settings *settings, char **operands) {
    const struct operator_choices *chosen = &settings->operating;
    /* A key for `kiln env` replaces the first, whose sandboxes should stay in sight. */
    const char *owner = OR_DEFAULT(chosen->query.owner, chosen->saves_key ? DEFAULT_OWNER : operands[0]);
    char home[PATH_MAX], secret[KEY_SECRET_BYTES + 1];
    struct error err;
    json_auto_t *key = home_find(home, &err) < 0 ? NULL : keyring_add(home, operands[0], owner, secret, &err);
    if (!key) return say_failure(&err);
    log_change(home, key, json_pack("{ss}", "action", "create"));

    json_object_set_new(key, "key", json_string(secret));
    if (settings->json)
        show_json(key);
    else
        show_line(secret);
    if (chosen->saves_key) return keyring_save(home, secret, &err) < 0 ? say_failure(&err) : 0;
    if (isatty(STDOUT_FILENO)) say("keep this key: it cannot be shown again");
    return 0;
}

static int list_keys(struct settings *settings, char **operands) {
    (void)operands;
    char home[PATH_MAX];
    struct error err;
    json_auto_t *keys = home_find(home, &err) < 0 ? NULL : keyring_list(home, &err);
    if (!keys) return say_failure(&err);
    if (settings->json) {
        show_json(keys);
        return 0;
    }
    json_auto_t *table = json_array();
    TABLE_ADD(table, "NAME", "OWNER", "CREATED", "REVOKED");
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        TABLE_ADD(table, text_at(key, "name"), text_at(key, "owner"), text_at(key, "created"),
                  text_at(key, "revoked"));
    }
    show_table(table);
    return 0;
}

static int revoke_key(struct settings *settings, char **operands) {
    char home[PATH_MAX];
    struct error err;
    json_auto_t *key = home_find(home, &err) < 0 ? NULL : keyring_revoke(home, operands[0], &err);
    if (!key) return say_failure(&err);
    log_change(home, key, json_pack("{ss}", "action", "revoke"));
    if (settings->json) show_json(key);
    return 0;
}

/* The latest of that name, revoked or not: its sandboxes may outlive it. */
static json_t *find_key(const char *home, const char *name, struct error *err) {
    json_auto_t *keys = keyring_list(home, err);
    if (!keys) return NULL;
    for (size_t i = json_array_size(keys); i-- > 0;)
        if (strcmp(text_at(json_array_get(keys, i), "name"), name) == 0)
            return json_incref(json_array_get(keys, i));
    error_format(err, ENOENT, "there is no key named '%.100s'", name);
    error_format_remedy(err, "see `kiln key ls`; the first start of the server makes `" DEFAULT_OWNER "`");
    return NULL;
}

static void show_budget(const json_t *budget) {
    json_auto_t *table = json_array();
    TABLE_ADD(table, "MEASURE", "LIMIT");
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
        const json_t *limit = json_object_get(budget, measure_words[measure].member);
        struct figure figure = figure_of(json_number_value(limit), 6);
        TABLE_ADD(table, measure_words[measure].noun, json_is_number(limit) ? figure.text : "none");
    }
    show_table(table);
}

static int set_budget(struct settings *settings, char **operands) {
    char home[PATH_MAX];
    struct error err;
    json_auto_t *changes = json_object();
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++) {
        double limit = settings->operating.limits[measure];
        if (settings_has(settings, measure_words[measure].option))
            json_object_set_new(changes, measure_words[measure].member,
                                limit < 0 ? json_null() : value_of_measure(measure, limit));
    }
    json_auto_t *key = home_find(home, &err) < 0 ? NULL : find_key(home, operands[0], &err);
    json_auto_t *budget = key ? budgets_amend(home, operands[0], changes, &err) : NULL;
    if (!budget) return say_failure(&err);
    if (json_object_size(changes))
        log_change(home, key, json_pack("{ss sO}", "action", "budget", "limits", changes));
    if (settings->json)
        show_json(budget);
    else
        show_budget(budget);
    return 0;
}

static int store_limit(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    double *limit = field;
    uint64_t number;
    *limit = -1;
    if (strcasecmp(value, "none") == 0) return 0;
    if (spec->quantity(value, &number, err) < 0) return -1;
    *limit = (double)number / (spec->quantity == quantity_decimal ? PRICE_UNITS
                               : spec->quantity == quantity_ms    ? 1000
                                                                  : 1);
    if (*limit <= MOST_BUDGET) return 0;
    error_format(err, EINVAL, "'%.100s' is too large", value);
    return error_remedy(err, "give none for no limit");
}

#define LIMIT(measure, parser) INTO(operating.limits[measure], store_limit), .quantity = (parser)

static const struct option_spec budget_specs[] = {
    {"sandboxes", "N", "that run at once", LIMIT(SANDBOXES_AT_ONCE, quantity_count)},
    {"cpu-time", "TIME", "of the host's CPUs, each day", LIMIT(CPU_SECONDS, quantity_ms)},
    {"memory-hours", "N", "GiB of memory times the hours that they run, each day",
     LIMIT(MEMORY_GIB_HOURS, quantity_decimal)},
    {"egress", "SIZE", "sent out, each day", LIMIT(EGRESS_BYTES, quantity_bytes)},
    {"cost", "AMOUNT", "at the server's prices, each day", LIMIT(COST, quantity_decimal)},
    {0},
};

static const struct option_spec create_specs[] = {
    {"owner", "NAME", "whose sandboxes it sees (default: its own name)", TEXT(operating.query.owner)},
    {"save", NULL, "make it the key of `kiln env` and of kiln's commands", FLAG(operating.saves_key)},
    {0},
};

static const struct option_group create_options = {"The key", create_specs};
static const struct option_group *const plain_options[] = {&settings_help, &settings_json, NULL};

static const struct command command_key_create = {
    .path = "kiln key create",
    .operands = "NAME",
    .summary = "Make a key, and print it this once",
    .details = "Keys with one owner see the same sandboxes and snapshots. With --save the owner\n"
               "defaults to `default`, which is that of the server's first key.\n",
    .options = OPTIONS(&create_options, &settings_help, &settings_json),
    .least_operands = 1,
    .most_operands = 1,
    .run = create_key,
};

static const struct command command_key_ls = {
    .path = "kiln key ls",
    .summary = "List the keys",
    .options = plain_options,
    .run = list_keys,
};

static const struct option_group budget_options = {"Its limits", budget_specs};

static const struct command command_key_budget = {
    .path = "kiln key budget",
    .operands = "NAME",
    .summary = "Show or change what a key may use",
    .details = "Limits that are not named stay as they are, and `none` lifts one. Days begin at\n"
               "midnight UTC. At a day's limit the key's sandboxes are paused, and no more start.\n"
               "\n"
               "Example:\n"
               "  kiln key budget ci --sandboxes 10 --cpu-time 8h --egress 5G\n",
    .options = OPTIONS(&budget_options, &settings_help, &settings_json),
    .least_operands = 1,
    .most_operands = 1,
    .run = set_budget,
};

static const struct command command_key_revoke = {
    .path = "kiln key revoke",
    .operands = "NAME",
    .summary = "Make the server refuse a key",
    .options = plain_options,
    .least_operands = 1,
    .most_operands = 1,
    .run = revoke_key,
};

const struct command command_key = {
    .path = "kiln key",
    .summary = "Manage the server's API keys",
    .details = "These work with or without a server. One that runs sees each change at once.\n",
    .subcommands = (const struct command *const[]){&command_key_create, &command_key_ls, &command_key_budget,
                                                   &command_key_revoke, NULL},
};
