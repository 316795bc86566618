/* What the routes for templates, builds and uploads share. */
#pragma once

#include "host/api/call.h"

/* These return NULL, having answered, unless the path's first segment names a template of the caller's, and
 * its second one of that one's builds. */
json_t *call_template(struct call *call);
json_t *call_build(struct call *call, const json_t *template);

/* Returns the data for call_on_stored, which sends this reply once the change is safe. Takes the body, which
 * is NULL for a 204. Returns NULL, having answered, when out of memory. */
void *call_promise(struct call *call, int status, json_t *body);
void call_on_stored(void *promise, const struct error *failure);
