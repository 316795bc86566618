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

/* Refuses options that contradict each other. */
int boot_files_check(const struct kiln_sandbox_options *options, struct error *err);

/* Zero the files first. Close the image even if this fails. */
int boot_files_find(struct boot_files *files, struct image *image, const struct paths *paths,
                    const struct kiln_sandbox_options *options, struct error *err);
int boot_files_find_kernel(struct boot_files *files, const struct paths *paths,
                           const struct kiln_sandbox_options *options, struct error *err);
