/* `kiln help`: describes a command. */
#include "host/cli/command.h"
#include "host/cli/manual.h"
#include "host/cli/say.h"

static int show_help(struct settings *settings, char **names) {
    if (settings->man) {
        manual_print(stdout);
        return 0;
    }
    struct error err;
    const struct command *command = &command_kiln;
    for (; command && *names; names++) command = command_find(command, *names, &err);
    if (!command) return say_failure(&err);
    command_print_help(command, stdout);
    return 0;
}

const struct command command_help = {
    .path = "kiln help",
    .operands = "[COMMAND]",
    .summary = "Describe a command",
    .options =
        OPTIONS(&settings_help, GROUP(NULL, {"man", NULL, "print the man page of all commands", FLAG(man)})),
    .most_operands = ANY_OPERANDS,
    .run = show_help,
};
