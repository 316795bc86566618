/* The patterns of a .dockerignore file. There is no I/O here. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <stdbool.h>

#define MAX_IGNORE_BYTES MIB

/* A zeroed one ignores nothing. */
struct ignore {
    struct buffer patterns; /* each begins with '-', or for an exception '!', and ends with a NUL */
    bool has_exceptions;
};

int ignore_parse(struct ignore *ignore, struct bytes text, struct error *err);
void ignore_free(struct ignore *ignore);
/* For a tidy path; never for the root. The last pattern that matches it, or a folder above it, decides. */
bool ignore_has(const struct ignore *ignore, const char *path);

/* As a path below a root: without dots and spare slashes, and with each ".." applied. Returns whether it
 * stays below that root. */
bool path_clean(char *path);
