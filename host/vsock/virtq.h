/* The device's side of a split virtqueue whose driver is hostile.
 * Buffers are completed in the order offered, so one counter is the position in both rings. */
#pragma once

#include "host/vsock/chain.h"
#include "host/vsock/ram.h"
#include <linux/virtio_ring.h>

enum { VIRTQ_MAX_SIZE = 1024 };

struct virtq {
    const char *name;
    const struct ram *ram;
    bool device_writes;

    /* From the VMM. The addresses are in its own address space. */
    uint32_t size;
    uint64_t desc_address, avail_address, used_address;
    bool event_idx;
    int call_fd;

    uint16_t next;      /* the first buffer not yet completed */
    uint16_t published; /* `next`, as the guest last heard it */
    const volatile struct vring_desc *desc;
    const volatile struct vring_avail *avail;
    volatile struct vring_used *used;
    volatile uint16_t *kick_at; /* the event index after the used ring */
};

/* Finds the rings in RAM. Needed before the calls below, and again when RAM or an address changes. */
int virtq_locate(struct virtq *queue, struct error *err);

/* How many buffers are on offer, or -1. If none, the guest has been asked to kick for the next. */
int virtq_offered(struct virtq *queue, struct error *err);
/* Checks and describes the buffer that is `ahead` places after the next one. It must be on offer. */
int virtq_peek(const struct virtq *queue, int ahead, struct chain *chain, struct error *err);
/* Completes the next buffer. It stays ours until it is published. */
void virtq_complete(struct virtq *queue, const struct chain *chain, size_t written);
/* Hands completed buffers back, with one interrupt if the guest wants it. */
void virtq_publish(struct virtq *queue);
/* Interrupts the guest whether it asked or not. */
void virtq_interrupt(const struct virtq *queue);
