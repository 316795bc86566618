/* The whole vsock device: one epoll set that joins the VMM's socket, the rings and the host's clients.
 * It reads no clock. The process must ignore SIGPIPE. */
#pragma once

#include "host/vsock/router.h"
#include "host/vsock/vhost.h"
#include <sys/epoll.h>

struct vsock_device {
    int epoll_fd, listen_fd;
    struct vhost vhost;
    struct vsock_router router;
    struct epoll_event events[VSOCK_MAX_CONNECTIONS + VHOST_RINGS + 2];
    int event_count;
};

/* Borrows both sockets and makes them non-blocking. `port_seed` should be random: a restored guest can
 * still hold the ports of the device it had before, and would refuse them. */
int vsock_device_init(struct vsock_device *device, int vmm_fd, int listen_fd, uint32_t port_seed,
                      struct error *err);
void vsock_device_free(struct vsock_device *device);

/* How long it is right to wait: 0 for not at all, -1 for as long as nothing happens. */
int vsock_device_timeout_ms(const struct vsock_device *device, uint64_t now_ms);
/* Collects events for the next step. */
int vsock_device_wait(struct vsock_device *device, int timeout_ms, struct error *err);
/* After a failure the device can only be freed. The code VHOST_CLOSED is its normal end. */
int vsock_device_step(struct vsock_device *device, uint64_t now_ms, struct error *err);
