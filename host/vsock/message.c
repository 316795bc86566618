/* Receives and answers vhost-user messages without ever blocking. */
#include "host/vsock/message.h"

#include "protocol/base/cleanup.h"
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>

static int closed(struct error *err) {
    return error_set(err, VHOST_CLOSED, "the VMM closed its socket");
}

/* Returns false if there were too many; those are closed. */
static bool keep_fds(struct vhost_message *message, const struct msghdr *received) {
    bool kept_all = !(received->msg_flags & MSG_CTRUNC);
    const struct cmsghdr *control = CMSG_FIRSTHDR(received);
    if (!control || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS) return kept_all;

    const int *fds = (const int *)CMSG_DATA(control);
    for (size_t i = 0; i < (control->cmsg_len - CMSG_LEN(0)) / sizeof *fds; i++) {
        if (message->fd_count < COUNT_OF(message->fds)) {
            message->fds[message->fd_count++] = fds[i];
        } else {
            close(fds[i]);
            kept_all = false;
        }
    }
    return kept_all;
}

/* Fills the part that spans bytes `start` to `start + len` of the message. Reading no further keeps the
 * next message's descriptors with that message. */
static int receive_part(struct vhost_message *message, int fd, void *part, size_t start, size_t len,
                        struct error *err) {
    size_t have = message->received - start;
    if (have >= len) return 1;

    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof message->fds)];
    struct iovec rest = {(uint8_t *)part + have, len - have};
    struct msghdr received = {
        .msg_iov = &rest, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t got = recvmsg(fd, &received, 0);
    if (got == 0 || (got < 0 && errno == ECONNRESET)) return closed(err);
    if (got < 0) return errno == EAGAIN ? 0 : error_errno(err, "read from the VMM");
    if (!keep_fds(message, &received)) return error_set(err, EPROTO, "the VMM sent too many descriptors");

    message->received += (size_t)got;
    return (size_t)got == rest.iov_len;
}

int vhost_message_receive(struct vhost_message *message, int fd, struct error *err) {
    struct vhost_header *header = &message->header;
    int whole = receive_part(message, fd, header, 0, sizeof *header, err);
    if (whole <= 0) return whole;

    if ((header->flags & VHOST_USER_VERSION_MASK) != VHOST_USER_VERSION)
        return error_set(err, EPROTO, "the VMM speaks an unknown version of vhost-user");
    if (header->size > sizeof message->payload)
        return error_set(err, EPROTO, "the VMM sent an oversized message (%u bytes)", header->size);
    return receive_part(message, fd, &message->payload, sizeof *header, header->size, err);
}

int vhost_message_reply(struct vhost_message *message, size_t size, int fd, struct error *err) {
    struct vhost_header header = {message->header.request, VHOST_USER_VERSION | VHOST_USER_REPLY,
                                  (uint32_t)size};
    struct iovec parts[] = {{&header, sizeof header}, {&message->payload, size}};
    ssize_t sent = writev(fd, parts, COUNT_OF(parts));
    if (sent < 0 && (errno == EPIPE || errno == ECONNRESET)) return closed(err);
    /* A sound VMM waits for each reply, so its socket is never full. */
    if (sent != (ssize_t)(sizeof header + size)) return error_set(err, EPROTO, "the VMM takes no replies");
    return 0;
}

void vhost_message_clear(struct vhost_message *message) {
    for (size_t i = 0; i < message->fd_count; i++) close_fd(&message->fds[i]);
    memset(message, 0, sizeof *message);
}
