/* Carries out the VMM's vhost-user requests, trusting none of them. */
#include "host/vsock/vhost.h"

#include "host/vsock/packet.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>

#define BIT(number) (1ULL << (number))
#define PAYLOAD_SIZE(member) sizeof(((union vhost_payload *)NULL)->member)
#define PAYLOAD_BEFORE(member) offsetof(union vhost_payload, member)

static bool is_started(const struct vhost_ring *ring) {
    return ring->kick_fd >= 0;
}

static void stop_ring(struct vhost *vhost, struct vhost_ring *ring) {
    /* Closing is not enough: epoll watches a file for as long as the VMM has it open too. */
    if (is_started(ring)) epoll_ctl(vhost->epoll_fd, EPOLL_CTL_DEL, ring->kick_fd, NULL);
    close_fd(&ring->kick_fd);
}

static int reply_number(struct vhost *vhost, uint64_t number, struct error *err) {
    vhost->message.payload.number = number;
    return vhost_message_reply(&vhost->message, sizeof number, vhost->fd, err);
}

/* Requests about the whole device. */

static int on_get_features(struct vhost *vhost, struct error *err) {
    return reply_number(
        vhost, BIT(VIRTIO_F_VERSION_1) | BIT(VIRTIO_RING_F_EVENT_IDX) | BIT(VHOST_USER_F_PROTOCOL_FEATURES),
        err);
}

/* Bits that we never offered are no fault: QEMU passes on those that it handles itself. */
static int on_set_features(struct vhost *vhost, struct error *err) {
    uint64_t features = vhost->message.payload.number;
    if (features & BIT(VIRTIO_F_RING_PACKED)) return error_set(err, EPROTO, "packed rings are not supported");
    for (struct vhost_ring *ring = vhost->rings; ring < vhost->rings + VHOST_RINGS; ring++) {
        ring->queue.event_idx = features & BIT(VIRTIO_RING_F_EVENT_IDX);
        if (!(features & BIT(VHOST_USER_F_PROTOCOL_FEATURES))) ring->enabled = true;
    }
    return 0;
}

static int on_get_protocol_features(struct vhost *vhost, struct error *err) {
    return reply_number(vhost, BIT(VHOST_USER_PROTOCOL_F_CONFIG), err);
}

static int on_reset_owner(struct vhost *vhost, struct error *err) {
    (void)err;
    for (size_t i = 0; i < VHOST_RINGS; i++) vhost->rings[i].enabled = false;
    return 0;
}

static int on_get_config(struct vhost *vhost, struct error *err) {
    static const struct virtio_vsock_config config = {.guest_cid = VSOCK_GUEST_CID};
    union vhost_payload *payload = &vhost->message.payload;
    size_t offset = payload->config.offset, size = payload->config.size;

    /* An empty reply is how this request is refused. */
    if (offset + size > sizeof config) return vhost_message_reply(&vhost->message, 0, vhost->fd, err);
    memcpy(payload->config.bytes, (const uint8_t *)&config + offset, size);
    return vhost_message_reply(&vhost->message, PAYLOAD_BEFORE(config.bytes) + size, vhost->fd, err);
}

static int on_set_mem_table(struct vhost *vhost, struct error *err) {
    const struct vhost_message *message = &vhost->message;
    size_t count = message->payload.table.count;
    if (count != message->fd_count ||
        message->header.size < PAYLOAD_BEFORE(table.regions) + count * sizeof(struct ram_layout))
        return error_set(err, EPROTO, "the RAM table does not match its count of regions");

    ram_unmap(&vhost->ram);
    for (size_t i = 0; i < count; i++)
        if (ram_map(&vhost->ram, &message->payload.table.regions[i], message->fds[i], err) < 0) return -1;
    for (struct vhost_ring *ring = vhost->rings; ring < vhost->rings + VHOST_RINGS; ring++)
        if (is_started(ring) && virtq_locate(&ring->queue, err) < 0) return -1;
    return 0;
}

/* Requests about one ring. */

static int on_set_vring_num(struct vhost *vhost, struct vhost_ring *ring, struct error *err) {
    ring->queue.size = vhost->message.payload.state.num;
    return is_started(ring) ? virtq_locate(&ring->queue, err) : 0;
}

static int on_set_vring_addr(struct vhost *vhost, struct vhost_ring *ring, struct error *err) {
    const struct vhost_vring_addr *addresses = &vhost->message.payload.addresses;
    ring->queue.desc_address = addresses->desc_user_addr;
    ring->queue.avail_address = addresses->avail_user_addr;
    ring->queue.used_address = addresses->used_user_addr;
    return is_started(ring) ? virtq_locate(&ring->queue, err) : 0;
}

static int on_set_vring_base(struct vhost *vhost, struct vhost_ring *ring, struct error *err) {
    if (is_started(ring)) return error_set(err, EPROTO, "the VMM moved the position of a started ring");
    ring->queue.next = ring->queue.published = (uint16_t)vhost->message.payload.state.num;
    return 0;
}

static int on_get_vring_base(struct vhost *vhost, struct vhost_ring *ring, struct error *err) {
    stop_ring(vhost, ring);
    vhost->message.payload.state.num = ring->queue.next;
    return vhost_message_reply(&vhost->message, PAYLOAD_SIZE(state), vhost->fd, err);
}

static int on_set_vring_kick(struct vhost *vhost, struct vhost_ring *ring, struct error *err) {
    struct vhost_message *message = &vhost->message;
    if (message->fd_count != 1) return error_set(err, EPROTO, "a ring needs one descriptor for kicks");
    stop_ring(vhost, ring);
    if (virtq_locate(&ring->queue, err) < 0) return -1;

    /* Each kick is an edge of its own, so the descriptor is never read: that saves a system call, and
     * one that is always ready cannot make us spin. */
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    if (epoll_ctl(vhost->epoll_fd, EPOLL_CTL_ADD, message->fds[0], &event) < 0)
        return error_errno(err, "watch for kicks");
    ring->kick_fd = take_fd(&message->fds[0]);
    return 0;
}

static int on_set_vring_call(struct vhost *vhost, struct vhost_ring *ring, struct error *err) {
    close_fd(&ring->queue.call_fd);
    if (vhost->message.fd_count == 0) return 0;
    ring->queue.call_fd = take_fd(&vhost->message.fds[0]);
    if (fcntl(ring->queue.call_fd, F_SETFL, O_NONBLOCK) < 0) return error_errno(err, "prepare interrupts");
    /* QEMU starts rings before it sends the descriptor that reaches the guest. Repeat what may be lost. */
    if (is_started(ring)) virtq_interrupt(&ring->queue);
    return 0;
}

static int on_set_vring_enable(struct vhost *vhost, struct vhost_ring *ring, struct error *err) {
    (void)err;
    ring->enabled = vhost->message.payload.state.num;
    return 0;
}

static const struct route {
    size_t least_size;
    int (*on_device)(struct vhost *, struct error *);
    int (*on_ring)(struct vhost *, struct vhost_ring *, struct error *);
    bool ignored;
} routes[] = {
    [VHOST_USER_GET_FEATURES] = {.on_device = on_get_features},
    [VHOST_USER_SET_FEATURES] = {PAYLOAD_SIZE(number), .on_device = on_set_features},
    [VHOST_USER_GET_PROTOCOL_FEATURES] = {.on_device = on_get_protocol_features},
    [VHOST_USER_SET_PROTOCOL_FEATURES] = {.ignored = true},
    [VHOST_USER_SET_OWNER] = {.ignored = true},
    [VHOST_USER_RESET_OWNER] = {.on_device = on_reset_owner},
    [VHOST_USER_GET_CONFIG] = {PAYLOAD_BEFORE(config.bytes), .on_device = on_get_config},
    [VHOST_USER_SET_MEM_TABLE] = {PAYLOAD_BEFORE(table.regions), .on_device = on_set_mem_table},
    [VHOST_USER_SET_VRING_NUM] = {PAYLOAD_SIZE(state), .on_ring = on_set_vring_num},
    [VHOST_USER_SET_VRING_ADDR] = {PAYLOAD_SIZE(addresses), .on_ring = on_set_vring_addr},
    [VHOST_USER_SET_VRING_BASE] = {PAYLOAD_SIZE(state), .on_ring = on_set_vring_base},
    [VHOST_USER_GET_VRING_BASE] = {PAYLOAD_SIZE(state), .on_ring = on_get_vring_base},
    [VHOST_USER_SET_VRING_KICK] = {PAYLOAD_SIZE(number), .on_ring = on_set_vring_kick},
    [VHOST_USER_SET_VRING_CALL] = {PAYLOAD_SIZE(number), .on_ring = on_set_vring_call},
    [VHOST_USER_SET_VRING_ERR] = {.ignored = true},
    [VHOST_USER_SET_VRING_ENABLE] = {PAYLOAD_SIZE(state), .on_ring = on_set_vring_enable},
};

static int dispatch(struct vhost *vhost, struct error *err) {
    const struct vhost_header *header = &vhost->message.header;
    struct route route = header->request < COUNT_OF(routes) ? routes[header->request] : (struct route){0};
    if (route.ignored) return 0;
    if (header->size < route.least_size) return error_set(err, EPROTO, "too short");
    if (route.on_device) return route.on_device(vhost, err);
    if (!route.on_ring) return error_set(err, EPROTO, "not supported");

    /* Every payload about a ring has the index in its first byte. */
    size_t index = vhost->message.payload.state.index & VHOST_USER_VRING_INDEX_MASK;
    if (index >= VHOST_RINGS) return error_set(err, EPROTO, "no such ring");
    return route.on_ring(vhost, &vhost->rings[index], err);
}

int vhost_serve(struct vhost *vhost, struct error *err) {
    int whole = vhost_message_receive(&vhost->message, vhost->fd, err);
    if (whole <= 0) return whole;
    if (dispatch(vhost, err) < 0)
        return error_wrap(err, "vhost-user request %u", vhost->message.header.request);
    vhost_message_clear(&vhost->message);
    return 0;
}

bool vhost_is_running(const struct vhost *vhost) {
    for (size_t i = 0; i < VHOST_RINGS; i++)
        if (!is_started(&vhost->rings[i]) || !vhost->rings[i].enabled) return false;
    return true;
}

void vhost_init(struct vhost *vhost, int fd, int epoll_fd) {
    *vhost = (struct vhost){.fd = fd, .epoll_fd = epoll_fd};
    for (size_t i = 0; i < VHOST_RINGS; i++) {
        bool rx = i == VHOST_RX;
        vhost->rings[i] = (struct vhost_ring){
            .queue = {.name = rx ? "rx" : "tx", .ram = &vhost->ram, .device_writes = rx, .call_fd = -1},
            .kick_fd = -1,
        };
    }
}

void vhost_free(struct vhost *vhost) {
    for (size_t i = 0; i < VHOST_RINGS; i++) {
        stop_ring(vhost, &vhost->rings[i]);
        close_fd(&vhost->rings[i].queue.call_fd);
    }
    vhost_message_clear(&vhost->message);
    ram_unmap(&vhost->ram);
}
