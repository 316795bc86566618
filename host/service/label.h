/* A process's words: its arguments and variables as the library takes them, and the label that describes it
 * to whoever has its job later. */
#pragma once

#include "host/service/process.h"

#define LABEL_WARNING_BYTES 256

/* "NAME=value" for the tenant's variables, and then for `own`; either may be NULL. Free them even if this
 * fails. */
int variables_make(char ***env, const struct tenant *tenant, json_t *own, struct error *err);
void variables_free(char ***env);

struct command_words {
    const char **argv;
    char **env;
    json_t *label;
    char *label_text;
};

/* Points the options at them. Free them even if this fails. */
int command_words_make(struct command_words *words, const struct tenant *tenant,
                       const struct process_order *order, struct kiln_job_options *options,
                       struct error *err);
void command_words_free(struct command_words *words);

/* With the whole `argv`, and without the variables, which may be secrets. */
json_t *label_for_audit(json_t *label, json_t *argv);
/* The start of the command, as one line for people. */
char *label_command_line(const json_t *argv);
/* What to tell an agent at the soft timeout. */
void label_word_warning(const json_t *label, char message[static LABEL_WARNING_BYTES]);
