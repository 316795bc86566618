/* What a map does with each of its items, as the command line has it. Any thread may read it. */
#pragma once

#include "host/cli/copy_plan.h"
#include "host/cli/settings.h"

#define MAX_CONCURRENCY 1024

struct task {
    const struct settings *settings;
    const char *const *argv; /* NULL for a function */
    char *function_file, *function_name;
    struct buffer function_source;
    struct copy_plan puts;
    char *artifacts; /* the folder, resolved; may be NULL */
};

/* Checks all that can be checked with no item, and fills in the settings' defaults. Free the task after a
 * failure too. */
int task_make(struct task *task, struct settings *settings, const char *const *argv, struct error *err);
void task_free(struct task *task);

/* Those of `kiln run`'s options that differ here; a line may set them too. */
extern const struct option_group settings_map_job, settings_map_copies;

/* Refuses settings that make no sense for the task; for the command line's, and for a line's. */
int task_check_settings(const struct task *task, struct settings *settings, struct error *err);
