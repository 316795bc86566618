/* Errors: an errno value for programs, and for people the cause and, when known, the remedy.
 * Every function here returns -1, so a failure is reported and returned in one statement. */
#pragma once

#include "protocol/base/macros.h"
#include <errno.h>

struct error {
    int code;
    char message[764];
    char remedy[256];
};

PRINTF_LIKE(3) void error_format(struct error *err, int code, const char *format, ...);
PRINTF_LIKE(2) void error_format_errno(struct error *err, const char *format, ...);
PRINTF_LIKE(2) void error_format_context(struct error *err, const char *format, ...);
PRINTF_LIKE(2) void error_format_remedy(struct error *err, const char *format, ...);

/* These are macros so that compilers and analysers can see the -1. */
#define ERROR_RESULT(call) \
    ({                     \
        call;              \
        -1;                \
    })

/* (err, code, format, ...): starts an error, with no remedy yet. */
#define error_set(...) ERROR_RESULT(error_format(__VA_ARGS__))
/* (err, format, ...): starts an error from errno, as "message: what errno means". */
#define error_errno(...) ERROR_RESULT(error_format_errno(__VA_ARGS__))
/* (err, format, ...): puts "context: " before the message. */
#define error_wrap(...) ERROR_RESULT(error_format_context(__VA_ARGS__))
/* (err, format, ...): says what to do about it. */
#define error_remedy(...) ERROR_RESULT(error_format_remedy(__VA_ARGS__))

/* The arguments for "%s%s%s" that put an error and any remedy on one line. */
#define ERROR_WORDS(err) (err)->message, (err)->remedy[0] ? "; " : "", (err)->remedy

#define NO_MEMORY ((struct error){ENOMEM, "out of memory", ""})
#define error_no_memory(err) ERROR_RESULT(*(err) = NO_MEMORY)
