/* Gets a request's first line through llhttp. Clients such as curl send a query's UTF-8 as it is, which
 * llhttp rejects; it is given the escapes that a browser would have sent. */
#pragma once

#include "protocol/base/buffer.h"
#include <ctype.h>
#include <llhttp.h>
#include <stdbool.h>
#include <stdio.h>

struct request_line {
    bool has_begun, has_ended; /* blank lines may come before it */
};

/* Feeds the parser up to the last byte that needs an escape, and returns how many that were. The rest is for
 * the caller to feed, which then also gets any complaint: the parser keeps it, and never pauses within a
 * line. */
static inline size_t request_line_feed(struct request_line *line, llhttp_t *parser, struct bytes bytes) {
    size_t fed = 0;
    for (size_t i = 0; i < bytes.len && !line->has_ended; i++) {
        uint8_t byte = bytes.data[i];
        bool is_break = byte == '\r' || byte == '\n';
        line->has_ended = line->has_begun && is_break;
        line->has_begun |= !is_break;
        if (isascii(byte)) continue;
        char escape[4];
        llhttp_execute(parser, (const char *)bytes.data + fed, i - fed);
        llhttp_execute(parser, escape, (size_t)snprintf(escape, sizeof escape, "%%%02X", byte));
        fed = i + 1;
    }
    return fed;
}
