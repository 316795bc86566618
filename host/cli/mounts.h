/* The option --volume. */
#pragma once

#include "host/cli/options.h"
#include <kiln.h>

/* The settings' sandbox options point at the list. */
struct mount_choices {
    struct kiln_mount list[KILN_MAX_MOUNTS + 1];
    size_t count;
};

extern const struct option_group settings_mounts;

void mount_choices_free(struct mount_choices *choices);
/* The name of a volume that is to be written, or NULL. */
const char *mount_choices_written(const struct mount_choices *choices);
