/* `kiln snapshot`: saves a copy of a sandbox to start others from, or removes one. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

static int run_snapshot(struct settings *settings, char **operands) {
    if (settings->remote.remove) return ask_to_delete_each("/templates/{}", operands);
    struct error err;
    if (operands[1] && operands[2]) {
        error_format(&err, EINVAL, "unexpected argument '%s'", operands[2]);
        return say_failure(&err);
    }

    AUTO(body_free) struct body body = {0};
    body_text(&body, "name", operands[1]);
    json_auto_t *snapshot = NULL;
    if (ask(&(struct request){"POST", E2B_SANDBOX "/snapshots", {operands[0]}, .body = &body}, &snapshot,
            &err) < 0)
        return say_failure(&err);
    if (settings->json)
        show_json(snapshot);
    else
        show_line(text_at(snapshot, "snapshotID"));
    return 0;
}

const struct command command_snapshot = {
    .path = "kiln snapshot",
    .operands = "ID [NAME]",
    .summary = "Save a copy of a sandbox, and print the copy's id",
    .details = "The sandbox runs on. `kiln create --snapshot` takes the id or the NAME, and\n"
               "`kiln ls --snapshots` lists both.\n",
    .options = OPTIONS(GROUP("Removing", {"remove", NULL, "remove the snapshots with these ids or names",
                                          FLAG(remote.remove)}),
                       &settings_help, &settings_json),
    .least_operands = 1,
    .most_operands = ANY_OPERANDS,
    .run = run_snapshot,
};
