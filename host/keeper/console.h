/* The latest of what the guest's console and the jails have printed. */
#pragma once

#include "host/keeper/control.h"

struct console {
    int fd; /* non-blocking */
    struct buffer tail;
    uint64_t second_ends_ms, second_bytes;
};

/* Reads once, and returns whether there was anything. */
bool console_read(struct console *console);
/* The time before which it should not be read again; a guest that floods it is slowed down, not the host. */
uint64_t console_rest_until_ms(const struct console *console);
/* Whether a line of it begins with this. */
bool console_has_line(const struct console *console, const char *prefix);
