/* `kiln fork`: makes running copies of a sandbox. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

/* E2B's route makes the copy. kiln's own describe it, and set a lifetime that is not whole seconds. */
static int complete_copy(const struct settings *settings, const json_t *entry, json_t **copy,
                         struct error *err) {
    const char *id = text_at(json_object_get(entry, "sandbox"), "sandboxID");
    if (!id[0])
        return error_set(err, EIO, "a copy failed: %s", text_at(json_object_get(entry, "error"), "message"));
    if (!settings->json) show_line(id);
    uint64_t lifetime_ms = settings->sandbox.lifetime_ms;
    if (settings_has(settings, "lifetime") && (lifetime_ms == 0 || lifetime_ms % 1000))
        return ask_to_set_lifetime(id, lifetime_ms, copy, err);
    return settings->json ? ask_for_sandbox(id, copy, err) : 0;
}

static int run_fork(struct settings *settings, char **operands) {
    AUTO(body_free) struct body body = {0};
    body_count(&body, "count", settings->remote.count);
    body_count(&body, "timeout", settings->sandbox.lifetime_ms / 1000);
    const struct request request = {"POST", E2B_SANDBOX "/fork", {operands[0]}, .body = &body};
    struct error err;
    json_auto_t *entries = NULL, *copies = json_array();
    if (ask_for_room(settings, request, &entries, &err) < 0) return say_failure(&err);

    int status = 0;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_auto_t *copy = NULL;
        if (complete_copy(settings, json_array_get(entries, i), &copy, &err) < 0) status = say_failure(&err);
        if (copy) json_array_append(copies, copy);
    }
    if (settings->json) show_json(copies);
    return status;
}

const struct command command_fork = {
    .path = "kiln fork",
    .operands = "ID",
    .summary = "Make running copies of a sandbox, and print their ids",
    .details = "Each copy has the sandbox's files and processes, and by default lives for 5m. If\n"
               "some fail, the ids of the others are still printed.\n",
    .options = OPTIONS(GROUP("The copies", {"count", "N", "how many (default: 1)",
                                            NUMBER(remote.count, quantity_count, 1), .letter = 'n'}),
                       &settings_admission, &settings_help, &settings_json, &settings_quiet),
    .least_operands = 1,
    .most_operands = 1,
    .run = run_fork,
};
