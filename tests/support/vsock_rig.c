/* Plays QEMU, a guest's driver and the clock around a vsock device. */
#include "tests/support/vsock_rig.h"

#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum { MAX_STEPS = 100000, MAX_FDS = 16 };

static void make_ram(struct rig *rig) {
    rig->ram_fd = memfd_create("ram", MFD_ALLOW_SEALING);
    RIG_REQUIRE(ftruncate(rig->ram_fd, RIG_RAM_BYTES) == 0);
    RIG_REQUIRE(fcntl(rig->ram_fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0);
    rig->ram = mmap(NULL, RIG_RAM_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, rig->ram_fd, 0);
    RIG_REQUIRE(rig->ram != MAP_FAILED);

    for (size_t i = 0; i < VHOST_RINGS; i++) {
        struct rig_ring *ring = &rig->rings[i];
        vring_init(&ring->vring, RIG_RING_SIZE, rig->ram + i * RIG_RING_BYTES, VRING_USED_ALIGN_SIZE);
        ring->kick_fd = eventfd(0, EFD_NONBLOCK);
        ring->call_fd = eventfd(0, EFD_NONBLOCK);
    }
}

static void make_sockets(struct rig *rig) {
    int pair[2];
    RIG_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
    rig->vmm_fd = pair[0];
    rig->device_fd = pair[1];

    /* Binding to no name picks an unused abstract one. */
    rig->listen_fd = socket(AF_UNIX, SOCK_STREAM, 0);
    rig->address.sun_family = AF_UNIX;
    rig->address_len = sizeof rig->address;
    RIG_REQUIRE(bind(rig->listen_fd, (struct sockaddr *)&rig->address, sizeof(sa_family_t)) == 0);
    RIG_REQUIRE(getsockname(rig->listen_fd, (struct sockaddr *)&rig->address, &rig->address_len) == 0);
    RIG_REQUIRE(listen(rig->listen_fd, SOMAXCONN) == 0);
}

struct rig *rig_new(bool event_idx) {
    struct rig *rig = calloc(1, sizeof *rig);
    RIG_REQUIRE(rig && signal(SIGPIPE, SIG_IGN) != SIG_ERR);
    rig->event_idx = event_idx;
    make_ram(rig);
    make_sockets(rig);
    RIG_REQUIRE(vsock_device_init(&rig->device, rig->device_fd, rig->listen_fd, 0, &rig->err) == 0);
    return rig;
}

void rig_free(struct rig *rig) {
    vsock_device_free(&rig->device);
    for (size_t i = 0; i < VHOST_RINGS; i++) {
        close_fd(&rig->rings[i].kick_fd);
        close_fd(&rig->rings[i].call_fd);
    }
    close_fd(&rig->vmm_fd);
    close_fd(&rig->device_fd);
    close_fd(&rig->listen_fd);
    close_fd(&rig->ram_fd);
    munmap(rig->ram, RIG_RAM_BYTES);
    free(rig);
}

void rig_run(struct rig *rig) {
    for (int steps = 0; !rig->failed; steps++) {
        RIG_REQUIRE(steps < MAX_STEPS);
        RIG_REQUIRE(vsock_device_wait(&rig->device, 0, &rig->err) == 0);
        if (rig->device.event_count == 0 && vsock_device_timeout_ms(&rig->device, rig->now_ms) != 0) return;
        rig->failed = vsock_device_step(&rig->device, rig->now_ms, &rig->err) < 0;
    }
}

/* As QEMU. */

void rig_send_bytes(struct rig *rig, const void *bytes, size_t len, const int *fds, size_t fd_count) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(MAX_FDS * sizeof *fds)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, len}, .msg_iovlen = 1};
    RIG_REQUIRE(fd_count <= MAX_FDS);
    if (fd_count > 0) {
        struct cmsghdr *rights = (struct cmsghdr *)control;
        rights->cmsg_len = CMSG_LEN(fd_count * sizeof *fds);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(rights), fds, fd_count * sizeof *fds);
        message.msg_control = control;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof *fds);
    }
    RIG_REQUIRE(sendmsg(rig->vmm_fd, &message, 0) == (ssize_t)len);
    rig_run(rig);
}

void rig_request(struct rig *rig, uint32_t request, const void *payload, size_t size, const int *fds,
                 size_t fd_count) {
    struct vhost_header header = {request, VHOST_USER_VERSION, (uint32_t)size};
    uint8_t bytes[sizeof header + sizeof(union vhost_payload)];
    RIG_REQUIRE(size <= sizeof(union vhost_payload));
    memcpy(bytes, &header, sizeof header);
    if (size > 0) memcpy(bytes + sizeof header, payload, size);
    rig_send_bytes(rig, bytes, sizeof header + size, fds, fd_count);
}

void rig_request_state(struct rig *rig, uint32_t request, unsigned index, unsigned number) {
    struct vhost_vring_state state = {index, number};
    rig_request(rig, request, &state, sizeof state, NULL, 0);
}

size_t rig_reply(struct rig *rig, union vhost_payload *payload) {
    struct vhost_header header;
    struct iovec parts[] = {{&header, sizeof header}, {payload, sizeof *payload}};
    ssize_t got = readv(rig->vmm_fd, parts, COUNT_OF(parts));
    RIG_REQUIRE(got >= (ssize_t)sizeof header && (size_t)got == sizeof header + header.size);
    RIG_REQUIRE(header.flags == (VHOST_USER_VERSION | VHOST_USER_REPLY));
    return header.size;
}

void rig_set_ram(struct rig *rig) {
    union vhost_payload payload = {.table.count = 2};
    for (uint64_t i = 0, start = 0; i < payload.table.count; i++, start += RIG_REGION_BYTES)
        payload.table.regions[i] =
            (struct ram_layout){start, RIG_REGION_BYTES, RIG_VMM_ADDRESS + start, start};
    rig_request(rig, VHOST_USER_SET_MEM_TABLE, &payload, sizeof payload, (int[]){rig->ram_fd, rig->ram_fd},
                2);
}

static uint64_t vmm_address(const struct rig *rig, const void *pointer) {
    return RIG_VMM_ADDRESS + (uint64_t)((const uint8_t *)pointer - rig->ram);
}

static void start_ring(struct rig *rig, unsigned index) {
    struct rig_ring *ring = &rig->rings[index];
    struct vhost_vring_addr addresses = {.index = index,
                                         .desc_user_addr = vmm_address(rig, ring->vring.desc),
                                         .avail_user_addr = vmm_address(rig, ring->vring.avail),
                                         .used_user_addr = vmm_address(rig, ring->vring.used)};
    uint64_t number = index;
    rig_request_state(rig, VHOST_USER_SET_VRING_NUM, index, RIG_RING_SIZE);
    rig_request_state(rig, VHOST_USER_SET_VRING_BASE, index, ring->vring.used->idx);
    rig_request(rig, VHOST_USER_SET_VRING_ADDR, &addresses, sizeof addresses, NULL, 0);
    rig_request(rig, VHOST_USER_SET_VRING_CALL, &number, sizeof number, &ring->call_fd, 1);
    rig_request(rig, VHOST_USER_SET_VRING_KICK, &number, sizeof number, &ring->kick_fd, 1);
    rig_request_state(rig, VHOST_USER_SET_VRING_ENABLE, index, 1);
}

void rig_start(struct rig *rig) {
    uint64_t features = 1ULL << VIRTIO_F_VERSION_1 | 1ULL << VHOST_USER_F_PROTOCOL_FEATURES |
                        (uint64_t)rig->event_idx << VIRTIO_RING_F_EVENT_IDX;
    rig_request(rig, VHOST_USER_SET_FEATURES, &features, sizeof features, NULL, 0);
    rig_set_ram(rig);
    for (unsigned i = 0; i < VHOST_RINGS; i++) start_ring(rig, i);
}

void rig_stop(struct rig *rig) {
    for (unsigned i = 0; i < VHOST_RINGS; i++) {
        union vhost_payload reply;
        rig_request_state(rig, VHOST_USER_GET_VRING_BASE, i, 0);
        RIG_REQUIRE(rig_reply(rig, &reply) == sizeof reply.state);
        RIG_REQUIRE(reply.state.index == i && reply.state.num == rig->rings[i].vring.used->idx);
    }
}

/* As the guest's driver. */

void rig_reset_rings(struct rig *rig) {
    memset(rig->ram, 0, (size_t)VHOST_RINGS * RIG_RING_BYTES);
    for (size_t i = 0; i < VHOST_RINGS; i++) rig->rings[i].next_desc = rig->rings[i].taken = 0;
}

void rig_offer_head(struct rig *rig, int ring, uint16_t head) {
    struct vring *vring = &rig->rings[ring].vring;
    uint16_t position = vring->avail->idx++, kick_at;
    vring->avail->ring[position % RIG_RING_SIZE] = head;

    memcpy(&kick_at, &vring->used->ring[RIG_RING_SIZE], sizeof kick_at);
    if (rig->event_idx ? kick_at != position : vring->used->flags & VRING_USED_F_NO_NOTIFY) return;
    rig->rings[ring].kicks++;
    (void)eventfd_write(rig->rings[ring].kick_fd, 1);
}

void rig_offer(struct rig *rig, int ring, const void *data, size_t len, size_t split) {
    uint16_t *next = &rig->rings[ring].next_desc, head = *next;
    for (size_t done = 0, piece; done < len; done += piece) {
        piece = MIN(split, len - done);
        RIG_REQUIRE(piece <= RIG_SLOT_BYTES);
        struct vring_desc *desc = &rig->rings[ring].vring.desc[*next];
        desc->addr = (uint64_t)(1 + ring * RIG_RING_SIZE + *next) * RIG_SLOT_BYTES;
        desc->len = (uint32_t)piece;
        desc->flags =
            (ring == VHOST_RX ? VRING_DESC_F_WRITE : 0) | (done + piece < len ? VRING_DESC_F_NEXT : 0);
        desc->next = *next = (*next + 1) % RIG_RING_SIZE;
        if (data) memcpy(rig->ram + desc->addr, (const uint8_t *)data + done, piece);
    }
    rig_offer_head(rig, ring, head);
}

void rig_offer_rx(struct rig *rig, int count) {
    for (int i = 0; i < count; i++) rig_offer(rig, VHOST_RX, NULL, RIG_RX_BUFFER_BYTES, SIZE_MAX);
}

struct virtio_vsock_hdr rig_header(uint16_t op, uint32_t host_port) {
    return (struct virtio_vsock_hdr){.src_cid = VSOCK_GUEST_CID,
                                     .dst_cid = VSOCK_HOST_CID,
                                     .src_port = RIG_GUEST_PORT,
                                     .dst_port = host_port,
                                     .type = VIRTIO_VSOCK_TYPE_STREAM,
                                     .op = op,
                                     .buf_alloc = RIG_GUEST_WINDOW};
}

void rig_offer_packet(struct rig *rig, struct virtio_vsock_hdr header, const void *payload, size_t split) {
    static struct rig_packet packet;
    packet.header = header;
    if (header.len > 0) memcpy(packet.payload, payload, header.len);
    rig_offer(rig, VHOST_TX, &packet, sizeof header + header.len, split);
}

bool rig_take(struct rig *rig, struct rig_packet *packet) {
    struct rig_ring *ring = &rig->rings[VHOST_RX];
    if (ring->taken == ring->vring.used->idx) return false;
    struct vring_used_elem used = ring->vring.used->ring[ring->taken++ % RIG_RING_SIZE];
    vring_used_event(&ring->vring) = ring->taken;
    RIG_REQUIRE(used.len >= sizeof packet->header && used.len <= sizeof *packet);

    const struct vring_desc *desc = &ring->vring.desc[used.id];
    for (size_t done = 0; done < used.len; done += desc->len, desc = &ring->vring.desc[desc->next])
        memcpy((uint8_t *)packet + done, rig->ram + desc->addr, MIN(desc->len, used.len - done));
    RIG_REQUIRE(used.len == sizeof packet->header + packet->header.len);
    return true;
}

/* As a host client. */

int rig_dial(struct rig *rig, const char *greeting) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    RIG_REQUIRE(connect(fd, (struct sockaddr *)&rig->address, rig->address_len) == 0);
    RIG_REQUIRE(write(fd, greeting, strlen(greeting)) == (ssize_t)strlen(greeting));
    rig_run(rig);
    return fd;
}
