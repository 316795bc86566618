/* How a run ended, gathered from its steps. The first step that fails decides the exit status. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <kiln.h>

/* A zeroed outcome is a success. */
struct outcome {
    struct kiln_result result; /* its own `error` is not used */
    struct error error;        /* the first one; its message is empty if there was none */
    char backend[32];          /* empty if no VM was started */
    char origin[16];           /* empty if none became ready */
    char *console;             /* owned; NULL unless the VM was lost */
    json_t *refused;           /* owned; what refusals_since gives, or NULL */
};

/* Takes a job's result out of its callback. */
void outcome_of_job(struct outcome *outcome, const struct kiln_result *result);

/* Records a step that went wrong, and says why on stderr. */
void outcome_fail(struct outcome *outcome, enum kiln_reason reason, int exit_code, const struct error *err);

/* Records that the run was ended by a signal, whatever else happened. */
void outcome_signal(struct outcome *outcome, int signal);

/* Says what went wrong that the exit status does not show. */
void outcome_warn(const struct outcome *outcome);
