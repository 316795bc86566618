/* Writes a cell to the audit log: its code, what it printed and showed, and how it ended. */
#pragma once

#include "host/store/audit.h"

#define CELL_KIND "cell"

struct cell_log;

/* Of `event`, this uses the owner, the actor and the sandbox. Returns NULL when out of memory or with no
 * clerk, which the other calls allow. */
struct cell_log *cell_log_open(struct clerk *clerk, struct audit_event event, const kiln_cell *cell,
                               const struct kiln_cell_options *options);
void cell_log_output(struct cell_log *log, enum kiln_output from, struct bytes output);
/* Only its text is kept, as output. */
void cell_log_display(struct cell_log *log, const struct kiln_display *display);
/* Frees it. */
void cell_log_close(struct cell_log *log, const struct kiln_cell_result *result);
