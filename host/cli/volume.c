/* `kiln volume`: makes, lists and removes volumes. */
#include "host/cli/command.h"
#include "host/cli/library.h"
#include "host/cli/operator/logbook.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "host/service/volumes/catalogue.h"
#include "host/store/keyring.h"
#include "protocol/base/cleanup.h"

typedef int volume_call(kiln_broker *broker, const struct kiln_volume_options *options, kiln_error *err);

static const char *owner_of(const struct settings *settings) {
    return OR_DEFAULT(settings->volume_owner, DEFAULT_OWNER);
}

static void collect(const struct kiln_volume *volume, void *data) {
    json_array_append_new(data, value_of_volume(volume));
}

static void log_change(const char *home, const char *owner, const char *name, const char *action) {
    struct logbook logbook = {0};
    logbook_open(&logbook, home);
    logbook_record(&logbook, (struct audit_event){.kind = VOLUME_KIND,
                                                  .owner = owner,
                                                  .text = name,
                                                  .detail = json_pack("{ss}", "action", action)});
    logbook_close(&logbook, false);
}

/* Adds the volumes that it tells of to `found`, and returns the exit status. `action` is for the audit log,
 * and may be NULL. */
static int make_call(volume_call *call, const struct settings *settings, const char *name, const char *action,
                     json_t *found) {
    struct kiln_volume_options options = {sizeof options,         name,    owner_of(settings),
                                          settings->volume_bytes, collect, found};
    AUTO(library_close) kiln_broker *broker = NULL;
    struct error err;
    kiln_error cause;
    if (library_open(&broker, &err) < 0) return say_failure(&err);
    if (call(broker, &options, &cause) < 0) {
        library_error(&err, &cause);
        return say_failure(&err);
    }
    if (action) log_change(kiln_broker_home(broker), options.owner, name, action);
    return 0;
}

static int create_volume(struct settings *settings, char **operands) {
    json_auto_t *made = json_array();
    int status = make_call(kiln_volume_create, settings, operands[0], "create", made);
    if (status == 0 && settings->json) show_json(json_array_get(made, 0));
    return status;
}

/* One that cannot be removed does not save the rest. */
static int remove_volumes(struct settings *settings, char **names) {
    int status = 0;
    for (; *names; names++)
        status = make_call(kiln_volume_remove, settings, *names, "remove", NULL) ?: status;
    return status;
}

static struct phrase phrase_of_holders(const json_t *holders) {
    size_t count = json_array_size(holders);
    const json_t *first = json_array_get(holders, 0);
    if (count == 0) return phrase_of("-");
    if (count > 1) return phrase_of("%zu sandboxes", count);
    return phrase_of("%s (%s%s)", text_at(first, "sandbox"), flag_at(first, "read_only") ? "reads" : "writes",
                     flag_at(first, "paused") ? ", paused" : "");
}

static void show_volumes(const json_t *volumes) {
    json_auto_t *table = json_array();
    TABLE_ADD(table, "NAME", "SIZE", "STORED", "AGE", "USED BY");
    for (size_t i = 0; i < json_array_size(volumes); i++) {
        const json_t *volume = json_array_get(volumes, i), *damage = json_object_get(volume, "error");
        if (json_is_object(damage)) {
            say("warning: %s", text_at(damage, "message"));
            TABLE_ADD(table, text_at(volume, "name"), "-", "-", "-", "-");
            continue;
        }
        struct phrase size = phrase_of_bytes(count_at(volume, "size_bytes")),
                      stored = phrase_of_bytes(count_at(volume, "stored_bytes")),
                      age = phrase_of_time_since(text_at(volume, "created")),
                      holders = phrase_of_holders(json_object_get(volume, "holders"));
        TABLE_ADD(table, text_at(volume, "name"), size.text, stored.text, age.text, holders.text);
    }
    show_table(table);
}

static int list_volumes(struct settings *settings, char **operands) {
    (void)operands;
    json_auto_t *volumes = json_array();
    int status = make_call(kiln_volume_list, settings, NULL, NULL, volumes);
    if (status == 0) (settings->json ? show_json : show_volumes)(volumes);
    return status;
}

static const struct option_spec owner_specs[] = {
    {"owner", "NAME", "whose volumes, among a server's keys (default: " DEFAULT_OWNER ")",
     TEXT(volume_owner)},
    {0},
};
static const struct option_group owner_options = {"The volume", owner_specs};

static const struct command command_volume_create = {
    .path = "kiln volume create",
    .operands = "NAME",
    .summary = "Make an empty volume",
    .details = "It takes only as much of the host's disk as it holds.\n",
    .options = OPTIONS(&owner_options,
                       GROUP(NULL, {"size", "SIZE", "the most that it can hold (default: 10G)",
                                    NUMBER(volume_bytes, quantity_bytes, MIB)}),
                       &settings_help, &settings_json),
    .least_operands = 1,
    .most_operands = 1,
    .run = create_volume,
};

static const struct command command_volume_ls = {
    .path = "kiln volume ls",
    .synonyms = SYNONYMS("list"),
    .summary = "List the volumes, and who has them",
    .options = OPTIONS(&owner_options, &settings_help, &settings_json),
    .run = list_volumes,
};

static const struct command command_volume_rm = {
    .path = "kiln volume rm",
    .synonyms = SYNONYMS("remove", "delete", "destroy"),
    .operands = "NAME...",
    .summary = "Remove volumes, with all that they hold",
    .options = OPTIONS(&owner_options, &settings_help),
    .least_operands = 1,
    .most_operands = ANY_OPERANDS,
    .run = remove_volumes,
};

const struct command command_volume = {
    .path = "kiln volume",
    .summary = "Manage the disks that outlive sandboxes",
    .details = "These work with or without a server. A volume has one writer, or any number of\n"
               "readers.\n"
               "\n"
               "Example:\n"
               "  kiln volume create data --size 2G\n"
               "  kiln run --volume data:/data -- sh -c 'date > /data/when'\n"
               "  kiln run --volume data:/data:ro -- cat /data/when\n",
    .subcommands =
        (const struct command *const[]){&command_volume_create, &command_volume_ls, &command_volume_rm, NULL},
};
