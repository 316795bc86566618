/* Unpacks an image, whose layers nobody trusts, into a folder. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>

int unpack_image(int image_fd, bool is_stack, int folder_fd, struct error *err);
