/* The server's log as one JSON object a line. */
#pragma once

#include "host/cli/outlet.h"
#include <jansson.h>

/* Turns all that kiln says into such lines. They queue in `outlet`; with NULL they block on stderr. */
void json_log_begin(struct outlet *outlet);
/* One that the webhook would get. It is left out while the outlet is full. */
void json_log_event(const json_t *event);
