/* Questions about paths in a sandbox of the server's. The answers are the guest's word. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>
#include <stdint.h>

struct guest_path {
    const char *sandbox, *user, *path;
};

struct guest_file {
    bool is_folder; /* or a symlink to one */
    uint64_t bytes;
};

/* Fails with ENOENT if there is no such path, or no such sandbox. */
int guest_path_examine(struct guest_path place, struct guest_file *file, struct error *err);
/* The size of all the files in a folder. Fails if that cannot be learned in half a minute. */
int guest_path_measure(struct guest_path place, uint64_t *bytes);
