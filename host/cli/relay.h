/* Connects a job to kiln's own stdin, stdout and stderr. There is one of each, so this serves one job. */
#pragma once

#include "protocol/base/error.h"
#include <kiln.h>

/* From here on, kiln's own words are queued too: let the outlets drain before exiting. */
int relay_open(struct error *err);

/* Fills in the flags, the terminal's size, on_output and on_writable. */
void relay_configure(struct kiln_job_options *options, bool on_terminal);
/* For the job's on_start and on_done. */
void relay_start(kiln_job *job);
void relay_stop(void);

/* True, once, if some of the job's input or output could not be passed on; EPIPE means that a reader has
 * left. The relay cancels a job that is still running when that happens. */
bool relay_take_failure(struct error *err);
