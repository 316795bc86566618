/* The tree of kiln's commands. */
#pragma once

#include "host/cli/settings.h"
#include <limits.h>

#define ANY_OPERANDS INT_MAX

/* A command's groups of options, and a group that only it has. */
#define OPTIONS(...) ((const struct option_group *const[]){__VA_ARGS__, NULL})
#define GROUP(title, ...) \
    (&(const struct option_group){title, (const struct option_spec[]){__VA_ARGS__, {0}}})

#define SYNONYMS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A command has either subcommands or a function to run. */
struct command {
    const char *path;     /* all its words, such as "kiln image prepare" */
    const char *operands; /* for the usage line; may be NULL */
    const char *summary;  /* one line, for lists */
    const char *details;  /* the end of its help; may be NULL */

    const char *const *synonyms; /* other programs' names for it, which get a hint; ends with NULL */

    const struct option_group *const *options; /* ends with NULL; default: only --help */
    const struct command *const *subcommands;  /* ends with NULL */
    int least_operands, most_operands;
    int command_operand; /* which one, from 1, begins a command line, and so ends the options; 0 for none */
    int (*run)(struct settings *settings, char **operands); /* returns the exit status */
    const char
        *stdout_on_failure; /* printed unless --json is given, also for a bad command line; may be NULL */
};

extern const struct command command_kiln, command_run, command_shell, command_code, command_map, command_mcp,
    command_doctor, command_image, command_volume, command_serve, command_env, command_key, command_secret,
    command_audit, command_help, command_completion;

/* Returns NULL, and suggests the nearest, if `parent` has no such subcommand. */
const struct command *command_find(const struct command *parent, const char *name, struct error *err);

/* The last word of its path. */
const char *command_name(const struct command *subcommand);
const struct option_group *const *command_options(const struct command *command);
/* Calls back with kiln itself, and then with every command below it. */
void command_visit(void (*visit)(const struct command *command, FILE *out), FILE *out);

void command_print_help(const struct command *command, FILE *out);

/* Runs the command that `args` names, and returns the exit status. `args` ends with NULL. */
int command_dispatch(char **args);
