/* The languages of cells, and how each one's runner is started. */
#pragma once

#include "protocol/base/error.h"
#include <stdint.h>

enum { LANGUAGE_COUNT = 4 };

struct language {
    const char *name, *short_name;
    const char *program; /* which an image needs for it */
    const char *const *argv;
    const char *const *sources; /* the runner's own, as variables; so no image needs anything of kiln's */
};

extern const struct language languages[LANGUAGE_COUNT];

/* Python for NULL. Returns NULL if there is no such language. */
const struct language *language_find(const char *name, struct error *err);
