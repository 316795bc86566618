/* Listens for the host on vsock. */
#pragma once

#include "protocol/base/error.h"

/* These fit a platform's listen and accept. */
int vsock_listen(struct error *err);
int vsock_accept(int listener);
