/* Plays QEMU, a guest's driver and the clock around a vsock device in the same process.
 * The driver kicks only when asked to, and the device steps only when woken, so lost wake-ups show. */
#pragma once

#include "host/vsock/device.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>

enum {
    RIG_RING_SIZE = 128,
    RIG_RING_BYTES = 4096,      /* each ring's place, at the start of RAM */
    RIG_SLOT_BYTES = 68 * 1024, /* each descriptor's buffer */
    RIG_RAM_BYTES = 18 * 1024 * 1024,
    RIG_REGION_BYTES = RIG_RAM_BYTES / 2, /* two regions, adjacent for the guest */
    RIG_RX_BUFFER_BYTES = 4096,
    RIG_GUEST_PORT = 1024,
    RIG_GUEST_WINDOW = 256 * 1024,
};

#define RIG_VMM_ADDRESS 0x7f0000000000ULL

#define RIG_REQUIRE(condition)                                                        \
    do {                                                                              \
        if (!(condition)) {                                                           \
            (void)fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                                  \
        }                                                                             \
    } while (0)

struct rig_ring {
    struct vring vring;
    int kick_fd, call_fd;
    uint16_t next_desc, taken;
    unsigned kicks;
};

struct rig {
    struct vsock_device device;
    bool failed;
    struct error err;
    uint64_t now_ms;

    int vmm_fd, device_fd, listen_fd, ram_fd;
    struct sockaddr_un address;
    socklen_t address_len;
    uint8_t *ram;
    bool event_idx;
    struct rig_ring rings[VHOST_RINGS];
};

struct rig_packet {
    struct virtio_vsock_hdr header;
    uint8_t payload[VSOCK_MAX_PAYLOAD_BYTES];
};

struct rig *rig_new(bool event_idx);
void rig_free(struct rig *rig);
/* Steps the device until it would sleep, or has failed. Aborts if it does neither. */
void rig_run(struct rig *rig);

/* As QEMU. Each of these also runs the device. */
void rig_send_bytes(struct rig *rig, const void *bytes, size_t len, const int *fds, size_t fd_count);
void rig_request(struct rig *rig, uint32_t request, const void *payload, size_t size, const int *fds,
                 size_t fd_count);
void rig_request_state(struct rig *rig, uint32_t request, unsigned index, unsigned number);
/* Returns the reply's size. */
size_t rig_reply(struct rig *rig, union vhost_payload *payload);
void rig_set_ram(struct rig *rig);
/* Starts the rings where they stand. */
void rig_start(struct rig *rig);
void rig_stop(struct rig *rig);

/* As the guest's driver. None of these runs the device. */
void rig_reset_rings(struct rig *rig);
/* Offers the chain that starts at `head`, whatever it holds. */
void rig_offer_head(struct rig *rig, int ring, uint16_t head);
/* Offers `len` bytes in descriptors of at most `split`, filled from `data` unless it is NULL. */
void rig_offer(struct rig *rig, int ring, const void *data, size_t len, size_t split);
void rig_offer_rx(struct rig *rig, int count);
struct virtio_vsock_hdr rig_header(uint16_t op, uint32_t host_port);
/* Offers a packet with `header.len` bytes of payload. */
void rig_offer_packet(struct rig *rig, struct virtio_vsock_hdr header, const void *payload, size_t split);
/* Takes the next packet that the device has sent, if any, and leaves its buffer unreplaced. */
bool rig_take(struct rig *rig, struct rig_packet *packet);

/* As a host client: connects and sends `greeting`. The socket does not block. */
int rig_dial(struct rig *rig, const char *greeting);
