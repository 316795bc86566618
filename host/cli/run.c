/* `kiln run`: runs a command in a sandbox of its own. */
#include "host/cli/command.h"
#include "host/cli/one_shot.h"

static int run_command(struct settings *settings, char **argv) {
    return one_shot_run(settings, (const char *const *)argv);
}

const struct command command_run = {
    .path = "kiln run",
    .operands = "[--] CMD [ARG...]",
    .summary = "Run a command in a new microVM",
    .details = "A SIZE is like 512M or 1.5G, and a TIME like 30, 500ms or 2m. A destination that\n"
               "ends in / means into that folder. Relative guest paths start at the user's home.\n"
               "\n"
               "The sandbox reaches nothing but what is allowed. A RULE is a name, *.DOMAIN, an\n"
               "address or a CIDR range, with or without :PORT; or pypi, npm, debian or github.\n"
               "\n"
               "The exit status is the command's own; 128+N after signal N; 124 after a timeout;\n"
               "125 when kiln itself failed; 126 or 127 when the command could not be run.\n"
               "\n"
               "Examples:\n"
               "  kiln run --put sum.py --put data.csv --get out --timeout 2m -- python3 sum.py\n"
               "  kiln run --allow pypi -- pip install requests\n",
    .options = settings_one_shot,
    .least_operands = 1,
    .most_operands = ANY_OPERANDS,
    .command_operand = 1,
    .run = run_command,
};
