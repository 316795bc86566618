/* A tunnel carries one TCP connection of the guest's over a connection of its own to the host. Each call here
 * takes its descriptors, and answers the host's request. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A connection that the host has dialled. */
struct tunnel_end {
    int fd;
    bool is_framed;
};

void tunnel_open_outbound(struct tunnel_end host, int tcp_fd);
/* Connects to a port on 127.0.0.1, or else on ::1. */
void tunnel_open_inbound(struct tunnel_end host, uint16_t port);
void tunnel_decline(int host_fd, int error);
