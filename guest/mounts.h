/* The kernel's own file systems. Whatever an initramfs has mounted already is left as it is. */
#pragma once

#include "protocol/base/error.h"

struct mount {
    const char *type, *path;
    unsigned long flags;
    const char *options;
};

/* Makes the mount point too. A file system that the kernel lacks is named by its option. */
int mount_one(const char *source, const struct mount *what, struct error *err);

/* /dev, /sys and /proc, which are needed to find and prepare the root. */
int mounts_early(struct error *err);
/* Makes a mounted folder the root, and takes the early mounts along. */
int mounts_switch_root(const char *folder, struct error *err);
/* The rest of what programs expect. */
int mounts_late(struct error *err);
