/* The relay, for a job of the library's. */
#pragma once

#include <kiln.h>

/* Fills in the flags, the terminal's size and on_writable. Output is the caller's to give to relay_output. */
void local_relay_configure(struct kiln_job_options *options, bool on_terminal);
/* For the job's on_start. */
void local_relay_start(kiln_job *job, bool on_terminal);
