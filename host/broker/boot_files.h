/* The files that a VM boots from: a named image and kiln's kernel, or the caller's own. */
#pragma once

#include "host/broker/paths.h"
#include "host/disk/image.h"

/* An empty path is one that is not used. */
struct boot_files {
    struct kernel kernel; /* with modules, it starts from kiln's initramfs */
    char initrd[PATH_MAX];
    char converter[PATH_MAX]; /* makes a disk of the image if it is not one */
};

/* Close the image even if this fails. */
int boot_files_find(struct boot_files *files, struct image *image, const struct paths *paths,
                    const struct kiln_sandbox_options *options, struct error *err);
