/* Leads from a command line to the command it names. */
#include "host/cli/command.h"

#include "host/cli/say.h"
#include "host/cli/status.h"
#include "host/cli/suggest.h"
#include "protocol/base/cleanup.h"
#include <string.h>

const struct command command_kiln = {
    .path = "kiln",
    .summary = "Run untrusted code in a microVM",
    .details = "`kiln help COMMAND` describes a command. For a start:\n"
               "  kiln run -- python3 -c 'print(6 * 7)'\n",
    .options = (const struct option_group *const[]){&settings_help, &settings_version, NULL},
    .subcommands = (const struct command *const[]){&command_run, &command_shell, &command_image,
                                                   &command_doctor, &command_help, NULL},
};

static const char *name_of(const struct command *subcommand) {
    return strrchr(subcommand->path, ' ') + 1;
}

static const struct option_group *const *options_of(const struct command *command) {
    static const struct option_group *const only_help[] = {&settings_help, NULL};
    return command->options ? command->options : only_help;
}

const struct command *command_find(const struct command *parent, const char *name, struct error *err) {
    struct suggestion nearest = {.typed = name};
    for (const struct command *const *sub = parent->subcommands; sub && *sub; sub++) {
        if (strcmp(name_of(*sub), name) == 0) return *sub;
        suggestion_offer(&nearest, name_of(*sub));
    }
    error_format(err, EINVAL, "unknown command '%s'", name);
    if (nearest.best)
        error_format_remedy(err, "did you mean `%s %s`?", parent->path, nearest.best);
    else
        error_format_remedy(err, "see `%s --help`", parent->path);
    return NULL;
}

void command_print_help(const struct command *command, FILE *out) {
    const char *operands = command->subcommands ? "COMMAND ..." : command->operands;
    fprintf(out, "%s.\n\nUsage: %s [options]", command->summary, command->path);
    fprintf(out, "%s%s\n", operands ? " " : "", OR_DEFAULT(operands, ""));
    if (command->subcommands) fputs("\nCommands:\n", out);
    for (const struct command *const *sub = command->subcommands; sub && *sub; sub++)
        fprintf(out, "  %-21s %s\n", name_of(*sub), (*sub)->summary);
    options_print(options_of(command), out);
    if (command->details) fprintf(out, "\n%s", command->details);
}

static int refuse_usage(const struct command *command, struct error *err) {
    if (!err->remedy[0]) error_format_remedy(err, "see `%s --help`", command->path);
    return say_failure(err);
}

static int check_operands(const struct command *command, char **operands, struct error *err) {
    int count = 0;
    while (operands[count]) count++;
    if (count > command->most_operands)
        return error_set(err, EINVAL, "unexpected argument '%s'", operands[command->most_operands]);
    if (count >= command->least_operands) return 0;
    error_format(err, EINVAL, "too few arguments");
    return error_remedy(err, "write %s [options] %s", command->path, command->operands);
}

int command_dispatch(char **args) {
    AUTO(settings_free) struct settings settings = {0};
    struct error err;
    for (const struct command *command = &command_kiln; command;
         command = command_find(command, *args++, &err)) {
        if (options_parse(options_of(command), &args, &settings, &err) < 0)
            return refuse_usage(command, &err);
        if (settings.version) {
            printf("kiln %s\n", kiln_version());
            return 0;
        }
        if (settings.help) {
            command_print_help(command, stdout);
            return 0;
        }
        if (command->run) {
            if (check_operands(command, args, &err) < 0) return refuse_usage(command, &err);
            return command->run(&settings, args);
        }
        if (!*args) {
            command_print_help(command, stderr);
            return STATUS_FAILED;
        }
    }
    return say_failure(&err);
}
