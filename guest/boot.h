/* From the kernel's first process to a writable root. The supervisor may start in three ways:
 *
 *   from kiln's initramfs    it mounts the image under the writable disk;
 *   from a read-only root    it puts that under the writable disk if there is one, and else remounts it
 *                            for writing or, failing that, puts it under memory;
 *   from a writable root     there is nothing to do.
 */
#pragma once

#include "protocol/base/error.h"
#include <limits.h>
#include <stdbool.h>

/* The folder of the writable disk that holds the changes to the image. */
#define UPPER_LAYER "/upper"

/* Does not return if the root has an init of its own to go on with: a baked supervisor, or systemd. */
int boot_root(struct error *err);

bool boot_look_for_disk(const char *serial, char device[static PATH_MAX]);
/* For a worker: returns a descriptor of that disk's top folder, or -1. */
int boot_open_writable_disk(void);
