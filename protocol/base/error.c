#include "protocol/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Formats the caller's variable arguments, which follow `format`, into an array. */
#define FORMAT_INTO(array, format)                     \
    do {                                               \
        va_list args;                                  \
        va_start(args, format);                        \
        vsnprintf(array, sizeof(array), format, args); \
        va_end(args);                                  \
    } while (0)

/* A long first part is cut, since the second one names the cause. */
static void join(struct error *err, const char *context, const char *cause) {
    char joined[sizeof err->message];
    int room = MAX((int)sizeof joined - (int)strlen(cause) - 3, 64);
    if (snprintf(joined, sizeof joined, "%.*s: %s", room, context, cause) > 0)
        memcpy(err->message, joined, sizeof joined);
}

void error_format(struct error *err, int code, const char *format, ...) {
    err->code = code;
    err->remedy[0] = '\0';
    FORMAT_INTO(err->message, format);
}

void error_format_errno(struct error *err, const char *format, ...) {
    err->code = errno;
    err->remedy[0] = '\0';
    FORMAT_INTO(err->message, format);
    join(err, err->message, OR_DEFAULT(strerrordesc_np(err->code), "unknown error"));
}

void error_format_context(struct error *err, const char *format, ...) {
    char context[sizeof err->message];
    FORMAT_INTO(context, format);
    join(err, context, err->message);
}

void error_format_remedy(struct error *err, const char *format, ...) {
    FORMAT_INTO(err->remedy, format);
}
