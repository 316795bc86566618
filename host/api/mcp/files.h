/* What the tools for files share. */
#pragma once

#include "host/api/mcp/chore.h"

#define PATH_WORDS "A relative path starts at the home folder."

/* Starts the operation on the chore's "path", or else fails the chore and returns false. */
bool file_start(struct chore *chore, kiln_file_call *operation, struct kiln_file_options options);
/* Ends the operation early, which is then no failure. */
void file_stop(struct chore *chore);
/* For its end. Returns whether it did its work, and otherwise fails the answer. `action` is its name in the
 * audit log, or NULL if it does not belong there. */
bool file_conclude(struct chore *chore, const struct kiln_result *result, const char *action, uint64_t bytes);
