/* Puts text of unknown origin into JSON. */
#pragma once

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <jansson.h>
#include <string.h>

/* JSON takes only valid UTF-8, which a file name need not be. Returns NULL when out of memory. */
static inline json_t *escaped_json(const char *text) {
    size_t len = strlen(text), size = len * strlen("\\xNN") + 1;
    AUTO_FREE char *escaped = malloc(size);
    if (!escaped) return NULL;
    text_escape(escaped, size, text, len, TEXT_KEEP_LINES);
    return json_string(escaped);
}
