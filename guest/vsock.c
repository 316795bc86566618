#include "guest/vsock.h"

#include "guest/kernel.h"
#include "protocol/base/cleanup.h"
#include "protocol/message.h"
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h> /* needs sys/socket.h */

#define WINDOW_BYTES (2 * MIB)

/* Without a transport a socket can listen all the same, and nobody could ever reach it. */
static bool has_transport(void) {
    unsigned cid = VMADDR_CID_ANY;
    AUTO_CLOSE int fd = open("/dev/vsock", O_RDONLY | O_CLOEXEC);
    return fd >= 0 && ioctl(fd, IOCTL_VM_SOCKETS_GET_LOCAL_CID, &cid) == 0 && cid > VMADDR_CID_HOST &&
           cid != VMADDR_CID_ANY;
}

void vsock_set_window(int fd, uint64_t bytes) {
    setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_BUFFER_MAX_SIZE, &bytes, sizeof bytes);
    setsockopt(fd, AF_VSOCK, SO_VM_SOCKETS_BUFFER_SIZE, &bytes, sizeof bytes);
}

int vsock_listen(struct error *err) {
    if (!has_transport()) kernel_probe_module("vmw_vsock_virtio_transport");
    AUTO_CLOSE int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 && errno == EAFNOSUPPORT) return kernel_lacks("CONFIG_VSOCKETS", err);
    if (!has_transport()) return kernel_lacks("CONFIG_VIRTIO_VSOCKETS, or the VM has no vsock device", err);

    /* Connections inherit it. Linux sends no more than its own window either. */
    vsock_set_window(fd, WINDOW_BYTES);

    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = PROTOCOL_PORT};
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, 8 + MAX_TUNNELS_DIALLED) < 0)
        return error_errno(err, "listen on vsock port %d", PROTOCOL_PORT);
    return take_fd(&fd);
}

/* A job can dial its own guest over vsock, and must not get the supervisor's powers that way. */
int vsock_accept(int listener) {
    for (;;) {
        struct sockaddr_vm peer = {0};
        socklen_t len = sizeof peer;
        int fd = accept4(listener, (struct sockaddr *)&peer, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 || peer.svm_cid == VMADDR_CID_HOST) return fd;
        close(fd);
    }
}
