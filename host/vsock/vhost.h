/* The vhost-user back end: RAM and rings, kept as the VMM's requests set them. */
#pragma once

#include "host/vsock/message.h"
#include "host/vsock/virtq.h"

/* Named from the guest's side. The third ring, for events, stays with QEMU. */
enum { VHOST_RX, VHOST_TX, VHOST_RINGS };

struct vhost_ring {
    struct virtq queue;
    int kick_fd; /* -1 while the ring is stopped */
    bool enabled;
};

struct vhost {
    int fd, epoll_fd; /* borrowed */
    struct vhost_message message;
    struct ram ram;
    struct vhost_ring rings[VHOST_RINGS];
};

/* Kicks will wake `epoll_fd` with events whose pointer is NULL. */
void vhost_init(struct vhost *vhost, int fd, int epoll_fd);
void vhost_free(struct vhost *vhost);

/* Serves at most one request, so that the caller sees every stop and start. */
int vhost_serve(struct vhost *vhost, struct error *err);
/* The queues may be used only while this holds. */
bool vhost_is_running(const struct vhost *vhost);
