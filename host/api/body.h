/* Reads a request's JSON, plain or in the Connect protocol's frames. */
#pragma once

#include "host/api/call.h"

/* Goes on once the whole body is in the call's `body`. */
void body_read(struct call *call, call_step *then);
/* The same for a body that the handler parses, and finds in the call's `buffer`. */
void body_read_bytes(struct call *call, call_step *then);

/* Moves bytes into the call's buffer until that holds one frame. Returns its message if so, and NULL if more
 * is needed or the call has been refused. */
json_t *body_next_frame(struct call *call, struct bytes *input);
