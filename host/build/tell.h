/* What kiln-build tells its caller: a line of JSON for each event. Text is escaped on the way. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <jansson.h>
#include <kiln.h>

/* `line` is 0 if the step is on none. */
void tell_step(size_t step, size_t steps, unsigned line, const char *text);
void tell_cached(void);
PRINTF_LIKE(1) void tell_note(const char *format, ...);
void tell_connection(const struct kiln_connection *connection);
/* In whole lines, of which `pending` keeps the start. No bytes end the output. */
void tell_output(struct buffer *pending, struct bytes bytes);
/* Takes the result. `failure` is NULL for a success. */
void tell_end(json_t *result, const struct error *failure);
