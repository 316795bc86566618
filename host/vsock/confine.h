/* The seccomp filter under which the device runs. */
#pragma once

#include "protocol/base/error.h"

/* From here on, any system call that a running device does not need kills the process. */
int vsock_confine(int vmm_fd, int listen_fd, struct error *err);
