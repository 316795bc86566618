/* A user's own root, which may have to be made into a disk first. */
#pragma once

#include "host/keeper/control.h"
#include <limits.h>

/* Gives the path of the disk to attach as the image. That can take minutes, and stops if the broker does. */
int rootfs_as_disk(const struct plan *plan, char path[static PATH_MAX], struct error *err);
