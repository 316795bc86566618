/* The text of a --put or a --get: SOURCE[:DESTINATION]. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>

struct copy_spec {
    char *source;
    char *destination; /* the path that becomes the copy */
};

/* "\:" is a colon in a name. Of several plain colons, the one that divides is the only one with an existing
 * source before it (if `source_is_local`), else the only one followed by "/", "./", "../" or "~".
 *
 * A destination that is left out, or ends in "/", "." or "..", or is "~", is a folder to copy into. */
int copy_spec_parse(const char *text, bool source_is_local, struct copy_spec *spec, struct error *err);
void copy_spec_free(struct copy_spec *spec);

/* The path of a copy that goes into a folder, for the caller to free. As with cp, a source that has no name
 * of its own, such as "kit/.", gives the folder its contents. */
char *copy_spec_inside(const char *folder, const char *source);
