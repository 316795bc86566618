/* Firecracker's handshake with a host client: "CONNECT <port>\n", answered by "OK <port>\n". */
#pragma once

#include <stdint.h>

/* Returns 1 with the port, 0 if the line is not whole yet, or -1 if it never will be.
 * What follows the line stays in the socket. */
int vsock_handshake_read(int fd, uint32_t *guest_port);
int vsock_handshake_confirm(int fd, uint32_t host_port);
