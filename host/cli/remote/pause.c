/* `kiln pause`: saves a sandbox to disk, and frees its memory. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/say.h"

static int run_pause(struct settings *settings, char **operands) {
    (void)settings;
    struct error err;
    const struct request request = {"POST", E2B_SANDBOX "/pause", {operands[0]}, .body = &(struct body){0}};
    return ask(&request, NULL, &err) < 0 ? say_failure(&err) : 0;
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
