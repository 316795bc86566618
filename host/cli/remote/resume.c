/* `kiln resume`: lets a paused sandbox go on. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "protocol/base/cleanup.h"

static int run_resume(struct settings *settings, char **operands) {
    AUTO(body_free) struct body body = {0};
    ask_for_lifetime(settings, &body);
    body_flag(&body, "cold", settings->cold);
    const struct request request = {"POST", SANDBOX "/resume", {operands[0]}, .body = &body};
    struct error err;
    json_auto_t *sandbox = NULL;
    if (ask_for_room(settings, request, &sandbox, &err) < 0) return say_failure(&err);
    if (settings->json) show_json(sandbox);
    return 0;
}

const struct command command_resume = {
    .path = "kiln resume",
    .operands = "ID",
    .summary = "Let a paused sandbox go on",
    .details = "Without --lifetime it gets that of its last start again, and at least 5m.\n",
    .options = OPTIONS(
        GROUP("The sandbox", {"cold", NULL, "boot from its disk: files stay, and processes go", FLAG(cold)}),
        &settings_admission, &settings_help, &settings_json, &settings_quiet),
    .least_operands = 1,
    .most_operands = 1,
    .run = run_resume,
};
