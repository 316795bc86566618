/* Mounts an image that is a stack of layers. */
#pragma once

#include "protocol/base/error.h"

#define STACK_LIST_BYTES 3000

/* Mounts each layer on a folder in `parent`, and lists those as overlayfs wants them. Returns 1, or 0 if the
 * device holds no stack. */
int stack_mount(const char *device, const char *parent, char list[static STACK_LIST_BYTES],
                struct error *err);
