/* Writes the steps of a one-shot run to the audit log. */
#pragma once

#include "host/cli/copy_plan.h"
#include "host/cli/operator/logbook.h"
#include "host/cli/outcome.h"

/* A zeroed one logs nothing. */
struct run_log {
    struct logbook logbook;
    const struct settings *settings;
    char sandbox[64];
    uint64_t job;
    struct transcript *transcript;
    uint64_t offsets[KILN_STDERR + 1];
    bool is_trace_starting;
};

/* Opens the log once the VM is on its way, so that the two overlap. */
void run_log_open(struct run_log *log, const struct settings *settings, kiln_broker *broker,
                  kiln_sandbox *sandbox);
/* `is_trace_starting` is then set until nothing more will be missed. */
void run_log_trace(struct run_log *log, kiln_sandbox *sandbox);

void run_log_copy(struct run_log *log, const struct planned_copy *copy, const struct outcome *outcome);

void run_log_command(struct run_log *log, const kiln_job *job, const char *const *argv);
void run_log_output(struct run_log *log, enum kiln_output from, struct bytes output);
void run_log_command_end(struct run_log *log, const struct outcome *outcome);

/* Returns NULL if nothing is logged. */
struct cell_log *run_log_cell(struct run_log *log, const kiln_cell *cell,
                              const struct kiln_cell_options *options);

/* For when the sandbox has ended. */
void run_log_close(struct run_log *log, const struct outcome *outcome);
