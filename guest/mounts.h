/* The kernel's own file systems. Whatever an initramfs has mounted already is left as it is. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>

struct mount {
    const char *type, *path;
    unsigned long flags;
    const char *options;
};

/* Makes the mount point too. A file system that the kernel lacks is named by its option. */
int mount_one(const char *source, const struct mount *what, struct error *err);
/* With whichever of an image's file systems the device has. */
bool mount_read_only(const char *device, const char *path);

/* /dev, /sys and /proc, which are needed to find and prepare the root. */
int mounts_early(struct error *err);
/* Makes a mounted folder the root, and takes the early mounts along. */
int mounts_switch_root(const char *folder, struct error *err);
/* Leaves /run on the root, as images that were made for containers keep folders there. */
int mounts_keep_run(struct error *err);
/* The rest of what programs expect. */
int mounts_late(struct error *err);

/* For a worker: from now on it sees the root alone, without what is mounted on it. */
int mounts_enter_bare_root(struct error *err);
