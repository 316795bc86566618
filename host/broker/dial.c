#include "host/broker/dial.h"

#include "protocol/base/cleanup.h"
#include "protocol/message.h"
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <linux/vm_sockets.h> /* needs sys/socket.h */

static int dial(const void *address, socklen_t len) {
    AUTO_CLOSE int fd =
        socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 || (connect(fd, address, len) < 0 && errno != EINPROGRESS) ? -1 : take_fd(&fd);
}

/* By way of a descriptor, as a socket's path may be only 107 bytes long. */
int dial_socket(const char *path) {
    AUTO_CLOSE int file_fd = open(path, O_PATH | O_CLOEXEC);
    if (file_fd < 0) return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", file_fd);
    return dial(&address, sizeof address);
}

int dial_cid(uint32_t cid) {
    struct sockaddr_vm address = {.svm_family = AF_VSOCK, .svm_cid = cid, .svm_port = PROTOCOL_PORT};
    return dial(&address, sizeof address);
}
