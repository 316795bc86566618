/* Makes a new volume's disk: a sparse file with an empty, journalled ext4 file system. Blocks. */
#pragma once

#include "protocol/base/error.h"
#include <stdint.h>

int volume_format_disk(int folder_fd, uint64_t size_bytes, struct error *err);
