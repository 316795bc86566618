/* A sandbox's volumes. They are plugged in and mounted after any template has been saved, and before the
 * caller's first job. */
#pragma once

#include "host/disk/mount_table.h"
#include <kiln.h>

struct mounting {
    struct mount_table table;
    struct kiln_mount list[MAX_MOUNTS + 1]; /* the same, for the caller and the sandbox's options */
    enum { OWES_MOUNTING, IS_BEING_MOUNTED, IS_MOUNTED } phase;
};

/* For a sandbox's next VM. An empty table leaves it without any. */
int mounting_set(kiln_sandbox *sandbox, const struct mount_table *table, bool is_mounted, struct error *err);
/* Begins, if that is due. A greeting follows once it is done. */
void mounting_begin(kiln_sandbox *sandbox);
bool mounting_is_done(const kiln_sandbox *sandbox);
/* The name of a volume that it writes, or NULL. */
const char *mounting_written(const kiln_sandbox *sandbox);
