/* Opens a connection to a guest's vsock device, without blocking. Each fails with -1 and errno. */
#pragma once

#include <stdint.h>

/* The connection is complete on return. */
int dial_socket(const char *path);
/* Through the host kernel's vsock. The socket polls as writable once the outcome is known. */
int dial_cid(uint32_t cid);
