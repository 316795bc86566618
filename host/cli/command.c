/* Leads from a command line to the command it names. */
#include "host/cli/command.h"

#include "host/cli/remote/commands.h"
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
    .subcommands = (const struct command *const[]){&command_run,        &command_shell,  &command_code,
                                                   &command_map,        &command_mcp,    &command_serve,
                                                   &command_env,        &command_create, &command_ls,
                                                   &command_exec,       &command_logs,   &command_cp,
                                                   &command_stats,      &command_port,   &command_network,
                                                   &command_extend,     &command_pause,  &command_resume,
                                                   &command_snapshot,   &command_fork,   &command_kill,
                                                   &command_cron,       &command_usage,  &command_node,
                                                   &command_key,        &command_secret, &command_audit,
                                                   &command_image,      &command_volume, &command_doctor,
                                                   &command_completion, &command_help,   NULL},
};

const char *command_name(const struct command *subcommand) {
    return strrchr(subcommand->path, ' ') + 1;
}

const struct option_group *const *command_options(const struct command *command) {
    static const struct option_group *const only_help[] = {&settings_help, NULL};
    return command->options ? command->options : only_help;
}

const struct command *command_find(const struct command *parent, const char *name, struct error *err) {
    struct suggestion nearest = {.typed = name};
    for (const struct command *const *sub = parent->subcommands; sub && *sub; sub++) {
        if (strcmp(command_name(*sub), name) == 0) return *sub;
        suggestion_offer(&nearest, command_name(*sub));
        for (const char *const *other = (*sub)->synonyms; other && *other; other++)
            if (strcmp(*other, name) == 0)
                nearest = (struct suggestion){name, command_name(*sub), .distance = 0};
    }
    error_format(err, EINVAL, "unknown command '%s'", name);
    if (nearest.best)
        error_format_remedy(err, "did you mean `%s %s`?", parent->path, nearest.best);
    else
        error_format_remedy(err, "see `%s --help`", parent->path);
    return NULL;
}

/* The tree is two levels deep. */
void command_visit(void (*visit)(const struct command *command, FILE *out), FILE *out) {
    visit(&command_kiln, out);
    for (const struct command *const *command = command_kiln.subcommands; *command; command++) {
        visit(*command, out);
        for (const struct command *const *sub = (*command)->subcommands; sub && *sub; sub++) visit(*sub, out);
    }
}

void command_print_help(const struct command *command, FILE *out) {
    const char *operands = command->subcommands ? "COMMAND ..." : command->operands;
    fprintf(out, "%s.\n\nUsage: %s [options]", command->summary, command->path);
    fprintf(out, "%s%s\n", operands ? " " : "", OR_DEFAULT(operands, ""));
    if (command->subcommands) fputs("\nCommands:\n", out);
    for (const struct command *const *sub = command->subcommands; sub && *sub; sub++)
        fprintf(out, "  %-23s %s\n", command_name(*sub), (*sub)->summary);
    options_print(command_options(command), out);
    if (command->details) fprintf(out, "\n%s", command->details);
}

static int conclude(const struct command *command, const struct settings *settings, int status) {
    if (status && command->stdout_on_failure && !settings->json) fputs(command->stdout_on_failure, stdout);
    return status;
}

static int refuse_usage(const struct command *command, const struct settings *settings, struct error *err) {
    if (!err->remedy[0]) error_format_remedy(err, "see `%s --help`", command->path);
    return conclude(command, settings, say_failure(err));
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

/* Takes the options out from among the operands, and leaves *args at those. */
static int parse_arguments(const struct command *command, char ***args, struct settings *settings,
                           struct error *err) {
    char **operands = *args, **rest = *args;
    int count = 0;
    for (;;) {
        if (options_parse(command_options(command), &rest, settings, &settings->given, err) < 0) return -1;
        bool has_met_dashes = rest > operands && strcmp(rest[-1], "--") == 0;
        if (!*rest || has_met_dashes || command->subcommands || count + 1 == command->command_operand) break;
        operands[count++] = *rest++;
    }
    *args = memmove(rest - count, operands, (size_t)count * sizeof *operands);
    return 0;
}

int command_dispatch(char **args) {
    AUTO(settings_free) struct settings settings = {0};
    struct error err;
    for (const struct command *command = &command_kiln; command;
         command = command_find(command, *args++, &err)) {
        if (parse_arguments(command, &args, &settings, &err) < 0)
            return refuse_usage(command, &settings, &err);
        if (settings.version) {
            printf("kiln %s\n", kiln_version());
            return 0;
        }
        if (settings.help) {
            command_print_help(command, stdout);
            return 0;
        }
        if (command->run) {
            if (check_operands(command, args, &err) < 0) return refuse_usage(command, &settings, &err);
            return conclude(command, &settings, command->run(&settings, args));
        }
        if (!*args) {
            command_print_help(command, stderr);
            return STATUS_FAILED;
        }
    }
    return say_failure(&err);
}
