/* Makes the device's sockets, for someone who starts QEMU by hand. */
#pragma once

#include "protocol/base/error.h"

/* Listens at both paths, waits for QEMU to connect to the first, and moves that connection and the second
 * listener to the given descriptors. */
int standalone_open(const char *vmm_path, int vmm_fd, const char *host_path, int listen_fd,
                    struct error *err);
