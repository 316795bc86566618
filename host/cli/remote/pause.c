/* `kiln pause`: saves a sandbox to disk, and frees its memory. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/say.h"
#include "host/disk/members.h"

static bool is_paused(const char *id) {
    struct error ignored;
    json_auto_t *sandbox = NULL;
    return ask_for_sandbox(id, &sandbox, &ignored) == 0 && says(sandbox, "state", "paused");
}

static int run_pause(struct settings *settings, char **operands) {
    (void)settings;
    struct error err;
    const struct request request = {"POST", E2B_SANDBOX "/pause", {operands[0]}, .body = &(struct body){0}};
    return ask(&request, NULL, &err) == 0 || (err.code == EBUSY && is_paused(operands[0]))
               ? 0
               : say_failure(&err);
}

const struct command command_pause = {
    .path = "kiln pause",
    .operands = "ID",
    .summary = "Save a sandbox to disk, and free its memory",
    .details = "Its processes stand still until `kiln resume`.\n",
    .least_operands = 1,
    .most_operands = 1,
    .run = run_pause,
};
