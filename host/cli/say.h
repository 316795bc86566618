/* kiln's own words, which go to stderr. All text is escaped on the way, so callers pass it as it came. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>

#define SAY_LINE_BYTES 4096

struct outlet;

/* From now on, queue behind the command's output rather than block on stderr. */
void say_through(struct outlet *outlet);
/* From now on, hand each message to `take`, masked and escaped, and write nothing. An error's remedy is part
 * of its message. */
void say_instead_to(void (*take)(const char *message, bool is_error));

PRINTF_LIKE(1) void say(const char *format, ...);
/* Several lines that are someone else's, set in from the margin. */
void say_quoted(const char *lines);
/* The cause, and the remedy if there is one. */
void say_error(const struct error *err);
/* The same, returning the exit status for it. */
int say_failure(const struct error *err);
