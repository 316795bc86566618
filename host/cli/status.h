/* The exit statuses that kiln gives in place of a command's own. */
#pragma once

enum {
    STATUS_TIMEOUT = 124,
    STATUS_FAILED = 125,   /* kiln itself failed, or refused */
    STATUS_SIGNALED = 128, /* plus the signal's number */
};
