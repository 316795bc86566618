/* `kiln key`: makes, lists and revokes the server's API keys. */
#include "host/cli/command.h"
#include "host/cli/home.h"
#include "host/cli/operator/logbook.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/store/keyring.h"
#include "protocol/base/cleanup.h"

static const char *text_of(const json_t *key, const char *member) {
    return OR_DEFAULT(json_string_value(json_object_get(key, member)), "");
}

static void log_change(const char *home, const json_t *key, const char *action) {
    struct logbook logbook = {0};
    logbook_open(&logbook, home);
    logbook_record(&logbook, (struct audit_event){.kind = "key",
                                                  .owner = text_of(key, "owner"),
                                                  .text = text_of(key, "name"),
                                                  .detail = json_pack("{ss}", "action", action)});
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
    log_change(home, key, "create");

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
        TABLE_ADD(table, text_of(key, "name"), text_of(key, "owner"), text_of(key, "created"),
                  text_of(key, "revoked"));
    }
    show_table(table);
    return 0;
}

static int revoke_key(struct settings *settings, char **operands) {
    char home[PATH_MAX];
    struct error err;
    json_auto_t *key = home_find(home, &err) < 0 ? NULL : keyring_revoke(home, operands[0], &err);
    if (!key) return say_failure(&err);
    log_change(home, key, "revoke");
    if (settings->json) show_json(key);
    return 0;
}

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
    .subcommands =
        (const struct command *const[]){&command_key_create, &command_key_ls, &command_key_revoke, NULL},
};
