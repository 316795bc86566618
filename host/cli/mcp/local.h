/* A chore in the workshop's sandbox: run with the user's settings, and audited as a one-shot run is. */
#pragma once

#include "host/api/mcp/chore.h"
#include "host/cli/mcp/workshop.h"
#include "protocol/base/list.h"

struct local_chore {
    struct chore chore;
    struct workshop *workshop;
    struct list in_server;
    struct alarm *patience; /* while it waits for the sandbox */
    uint64_t refusal_mark;  /* as it was at its start */

    /* The chore's own callbacks, which the log stands in front of. */
    struct kiln_cell_options cell;
    struct kiln_job_options command;
    struct cell_log *cell_log;
    struct run_log command_log; /* a copy of the sandbox's, which follows one command at a time */
};

/* The members of its venue. */
int local_run_cell(struct chore *chore, const struct kiln_cell_options *options, struct error *err);
int local_run_command(struct chore *chore, const struct kiln_job_options *options, struct error *err);
void local_log_file(struct chore *chore, const char *path, json_t *detail);
bool local_explains(struct chore *chore, const struct kiln_result *result);
