/* How each kind of error is put to a client. */
#pragma once

#include <errno.h>
#include <stdbool.h>

/* Codes that have a meaning of their own here. */
enum {
    EUNAUTHORIZED = ENOKEY,
    EUNKNOWN_USER = EUSERS,
    EWRONG_METHOD = EBADRQC,
    EREUSED_KEY = ENOTUNIQ,
    EPORT_FAILED = EREMOTEIO,
};

struct verdict {
    int status;
    const char *name; /* in the Connect protocol */
};

/* `is_inside` for the routes that E2B's clients take to be the sandbox's own. */
struct verdict verdict_on(int code, bool is_inside);
