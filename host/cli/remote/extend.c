/* `kiln extend`: sets the time that a sandbox has left. */
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"

static int run_extend(struct settings *settings, char **operands) {
    struct error err;
    uint64_t lifetime_ms;
    json_auto_t *sandbox = NULL;
    if (quantity_ms(operands[1], &lifetime_ms, &err) < 0 ||
        ask_to_set_lifetime(operands[0], lifetime_ms, &sandbox, &err) < 0)
        return say_failure(&err);

    const char *ends = text_at(sandbox, "ends");
    if (settings->json)
        show_json(sandbox);
    else if (!settings->quiet)
        say("%s has %s left", operands[0], ends[0] ? phrase_of_time_until(ends).text : "unlimited time");
    return 0;
}

const struct command command_extend = {
    .path = "kiln extend",
    .operands = "ID TIME",
    .summary = "Set the time that a sandbox has left",
    .details = "TIME counts from now, so it can also shorten a life; 0 is the longest allowed.\n",
    .options = OPTIONS(&settings_help, &settings_json, &settings_quiet),
    .least_operands = 2,
    .most_operands = 2,
    .run = run_extend,
};
