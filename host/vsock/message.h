/* vhost-user messages as they travel on the VMM's socket, with the descriptors attached to them. */
#pragma once

#include "host/vsock/ram.h"
#include <linux/vhost_types.h>

enum vhost_request {
    VHOST_USER_GET_FEATURES = 1,
    VHOST_USER_SET_FEATURES = 2,
    VHOST_USER_SET_OWNER = 3,
    VHOST_USER_RESET_OWNER = 4,
    VHOST_USER_SET_MEM_TABLE = 5,
    VHOST_USER_SET_VRING_NUM = 8,
    VHOST_USER_SET_VRING_ADDR = 9,
    VHOST_USER_SET_VRING_BASE = 10,
    VHOST_USER_GET_VRING_BASE = 11,
    VHOST_USER_SET_VRING_KICK = 12,
    VHOST_USER_SET_VRING_CALL = 13,
    VHOST_USER_SET_VRING_ERR = 14,
    VHOST_USER_GET_PROTOCOL_FEATURES = 15,
    VHOST_USER_SET_PROTOCOL_FEATURES = 16,
    VHOST_USER_SET_VRING_ENABLE = 18,
    VHOST_USER_GET_CONFIG = 24,
};

enum {
    VHOST_USER_VERSION = 1,
    VHOST_USER_VERSION_MASK = 3,
    VHOST_USER_REPLY = 4,
    VHOST_USER_F_PROTOCOL_FEATURES = 30,
    VHOST_USER_PROTOCOL_F_CONFIG = 9,
    VHOST_USER_VRING_INDEX_MASK = 0xff,
    VHOST_USER_VRING_NO_FD = 0x100,
};

struct vhost_header {
    uint32_t request, flags, size;
};

union vhost_payload {
    uint64_t number;
    struct vhost_vring_state state;
    struct vhost_vring_addr addresses;
    struct {
        uint32_t count, padding;
        struct ram_layout regions[RAM_MAX_REGIONS];
    } table;
    struct {
        uint32_t offset, size, flags;
        uint8_t bytes[256];
    } config;
};

/* Zeroed, it is ready to receive into. */
struct vhost_message {
    struct vhost_header header;
    union vhost_payload payload;
    size_t received;
    int fds[RAM_MAX_REGIONS];
    size_t fd_count;
};

/* Both transfers fail with this code when the VMM has closed its socket. */
enum { VHOST_CLOSED = ESHUTDOWN };

/* Returns 1 once the message is whole, 0 if the rest has yet to come, or -1. */
int vhost_message_receive(struct vhost_message *message, int fd, struct error *err);
/* Answers with the first `size` bytes of the message's payload. */
int vhost_message_reply(struct vhost_message *message, size_t size, int fd, struct error *err);
/* Closes the descriptors that nobody took, and makes the message ready to receive into. */
void vhost_message_clear(struct vhost_message *message);
