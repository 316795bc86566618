/* Listens for the host on vsock. */
#pragma once

#include "protocol/base/error.h"
#include <stdint.h>

/* These fit a platform's listen and accept. */
int vsock_listen(struct error *err);
int vsock_accept(int listener);
/* How much the host may send that has not been read. */
void vsock_set_window(int fd, uint64_t bytes);
