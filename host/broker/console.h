/* Reads what a guest left on its console. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <stdbool.h>

/* The last lines, escaped, as a string to free; NULL when out of memory. */
char *console_last_lines(struct bytes console);
/* Says why a guest stopped, if its console tells. */
bool console_explain(struct bytes console, struct error *err);
