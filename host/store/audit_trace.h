/* Logs the processes that a sandbox starts and the files that it changes, as its guest reports them. */
#pragma once

#include "host/store/clerk.h"
#include <kiln.h>

/* Starts a job that frees itself when it ends, as with the sandbox. Its events are of the kinds "process" and
 * "change", and "gap" where some were left out. Should the job fail, a gap says why. `owner` may be NULL. */
int audit_trace(struct clerk *clerk, kiln_sandbox *sandbox, const char *owner, kiln_error *err);
/* The same, and calls back once: when no later deed will be missed, or when the job has ended before that. */
int audit_trace_then(struct clerk *clerk, kiln_sandbox *sandbox, const char *owner, void (*then)(void *data),
                     void *data, kiln_error *err);
