/* From the initramfs to a running root file system. */
#pragma once

#include "protocol/base/error.h"

/* Loads the initramfs's modules, mounts the image under the writable disk, and makes that the root. */
int boot_root(struct error *err);
