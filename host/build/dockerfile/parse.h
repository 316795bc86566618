/* Cuts a Dockerfile into instructions. It knows their form, and not their meaning. There is no I/O here.
 *
 * An instruction is a JSON object:
 *
 *   name        in upper case
 *   line        on which it begins
 *   source      all of it on one line, without here-documents
 *   flags       [NAME, VALUE] for each --NAME[=VALUE] before its arguments; the value is "true" without one
 *   text        its arguments
 *   list        those too, if they are a JSON array of strings
 *   documents   its here-documents: {name, expands, content, and raw, as a shell would be given it}
 */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <jansson.h>

#define MAX_DOCKERFILE_BYTES (4 * MIB)
#define MAX_INSTRUCTIONS 4096

struct dockerfile {
    json_t *instructions;
    char escape;
};

/* Close it even if this fails. Errors begin with "line N". */
int dockerfile_parse(struct dockerfile *dockerfile, struct bytes text, struct error *err);
void dockerfile_close(struct dockerfile *dockerfile);

/* Takes the first line off a text, without its LF, CRLF, or in a text that has no LF, CR. */
struct bytes take_text_line(struct bytes *text, char ending);
/* The `ending` for that. Fails if the text is UTF-16, or none at all. */
int find_line_ending(struct bytes text, struct error *err);
