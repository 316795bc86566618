/* The folder in which `kiln code` saves the pictures that cells show. */
#pragma once

#include "protocol/base/error.h"
#include <kiln.h>
#include <limits.h>

struct figures {
    const char *folder; /* is made with the first */
    uint64_t count, bytes, last_number;
    char last_path[PATH_MAX];
};

/* Returns 1 if the display is a picture and is now in `last_path`, or 0. No file is ever replaced. */
int figures_save(struct figures *figures, const struct kiln_display *display, struct error *err);
