/* A tunnel carries one TCP connection of the guest's over a connection of its own to the host. Each call here
 * takes its descriptors, and answers the host's request. */
#pragma once

#include <stdint.h>

void tunnel_open_outbound(int host_fd, int tcp_fd);
/* Connects to a port on 127.0.0.1, or else on ::1. */
void tunnel_open_inbound(int host_fd, uint16_t port);
void tunnel_decline(int host_fd, int error);
