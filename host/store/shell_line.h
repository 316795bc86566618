/* Runs one of the operator's shell lines beside the loop, with limits on its time and its output. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <uv.h>

#define SHELL_LINE_MS 30000
#define SHELL_LINE_BYTES (32 * KIB) /* on each descriptor */

enum { SHELL_STDOUT, SHELL_STDERR, SHELL_FD_3, SHELL_OUTPUTS };

/* All of it is borrowed until `done`. */
struct shell_line {
    const char *text, *folder;
    const char *const *variables; /* "NAME=value", beside the process's own; ends with NULL */
    const char *input;            /* at most SHELL_LINE_BYTES */
    /* Runs exactly once, later. Each output is followed by a NUL, and is only lent. */
    void (*done)(void *data, const struct bytes outputs[static SHELL_OUTPUTS], const struct error *failure);
    void *data;
};

/* A few run at a time, and the rest wait their turn. */
int shell_line_run(uv_loop_t *loop, const struct shell_line *line, struct error *err);
