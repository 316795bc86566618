/* What all parts of the device agree on about virtio-vsock packets. */
#pragma once

#include <linux/virtio_vsock.h>

enum {
    VSOCK_HOST_CID = 2,
    VSOCK_GUEST_CID = 3,
    VSOCK_HEADER_BYTES = sizeof(struct virtio_vsock_hdr),
    VSOCK_MAX_PAYLOAD_BYTES = 64 * 1024, /* the most that Linux puts in a packet or takes from one */
    VSOCK_SHUTDOWN_BOTH = VIRTIO_VSOCK_SHUTDOWN_RCV | VIRTIO_VSOCK_SHUTDOWN_SEND,
};

static inline struct virtio_vsock_hdr vsock_header_to_guest(__u16 op, __u32 host_port, __u32 guest_port) {
    return (struct virtio_vsock_hdr){
        .src_cid = VSOCK_HOST_CID,
        .dst_cid = VSOCK_GUEST_CID,
        .src_port = host_port,
        .dst_port = guest_port,
        .type = VIRTIO_VSOCK_TYPE_STREAM,
        .op = op,
    };
}
